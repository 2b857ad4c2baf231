#pragma once

namespace tutti {

class Arena;

/// Gives a forked child a copy of its parent's buffers. The system copies private pages lazily, but
/// never those that are shared with peers. So the child reads them all at once, and its parent's
/// fork() returns only then: whatever the parent does next, the child does not see it.
class ArenaFork {
 public:
  /// From now on, forks copy `arena`, which must be this process's.
  static void watch(Arena& arena);
  /// The arena of the nearest ancestor that used one, or null.
  static Arena* inherited();

 private:
  static void prepare();
  static void in_parent();
  static void in_child();
  static bool copy(const Arena& arena, int file);
};

}  // namespace tutti
