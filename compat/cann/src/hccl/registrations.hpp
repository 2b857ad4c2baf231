#pragma once

#include <cstdint>

namespace tutti::cann {

/// The buffers that HcclCommRegister has opened for one communicator. Buffers may overlap, within a
/// communicator or between several, and a byte stays open until its last registration ends.
class Registrations {
 public:
  Registrations() = default;
  Registrations(const Registrations&) = delete;
  ~Registrations();

  void* add(void* address, uint64_t bytes);
  void remove(void* handle);
  /// Throws unless `handle` is one of these.
  void check_handle(void* handle) const;
};

}  // namespace tutti::cann
