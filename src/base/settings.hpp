// Every environment variable of Tutti's own.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/copy_method.hpp"

namespace tutti {

enum class Transport { automatic, shm, tcp, ucx };

/// Of TCP connections.
enum class Encryption { never, between_machines, always };

/// How calls on CUDA streams travel between the cards of a host.
enum class ForcedRoute : uint8_t { automatic, peer, host };

struct Settings {
  double timeout;  ///< seconds; infinite for never
  std::string algorithm;
  std::vector<std::string> program_files;
  std::string tuning_file;
  int threads;
  // Unless these are set, the choice is measured.
  std::optional<CopyMethod> staging;
  std::optional<bool> single_copy;

  std::string job_id;
  bool trace;
  std::string trace_folder;  ///< empty: a trace stays in memory
  size_t trace_bytes;
  bool check;
  size_t message_buffer_bytes;

  Transport transport;  ///< between all ranks
  Transport network;    ///< between hosts: tcp or ucx
  std::string rendezvous;
  std::string secret;
  std::string key_file;  ///< empty: the usual one
  Encryption encryption;
  std::string interface;
  std::string host;
  ForcedRoute cuda_route;

  /// Reads the environment afresh. A bad value is an error that names its variable.
  static Settings from_environment();
};

struct SettingInfo {
  const char* name;
  const char* fallback;
  const char* meaning;
  std::string value;  ///< as the environment has it, else the fallback
};

std::vector<SettingInfo> describe_settings();
double numeric_setting(std::string_view name);
bool logs_errors();

/// An environment variable's value; empty if it is unset.
std::string environment(const char* name);

}  // namespace tutti
