// The binary tree in which the built-in algorithms combine the hosts' results.
#pragma once

namespace tutti {

/// A node: the hosts from `first` up to, but without, `end`.
struct HostRange {
  int first;
  int end;

  constexpr int size() const { return end - first; }
  constexpr bool contains(int host) const { return host >= first && host < end; }
  /// It is the larger half, if they differ.
  constexpr HostRange left() const { return {first, first + (size() + 1) / 2}; }
  constexpr HostRange right() const { return {left().end, end}; }
};

}  // namespace tutti
