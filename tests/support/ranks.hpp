// Runs a test's body on several ranks, under a hard time limit.
//
// Ranks always live in forked children, even when they are threads. So the test program stays
// single-threaded, which fork needs, and a rank that hangs or crashes fails one test only.
#pragma once

#include <tutti/tutti.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <new>
#include <string>
#include <type_traits>
#include <vector>

namespace tutti::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Whatever must happen at once has this long, so that a busy machine fails no test.
inline constexpr Seconds kPromptly{10};
/// The library's timeout in tests that expect none.
inline constexpr Seconds kTimeout{60};
inline constexpr Seconds kTimeLimit{120};

/// How a rank ended.
struct Exit {
  enum Kind : uint8_t { passed, failed, exited, killed, out_of_time };
  Kind kind = passed;
  int code = 0;  ///< the exit status or the signal

  bool operator==(const Exit&) const = default;
};

inline Exit Passed() { return {}; }
inline Exit KilledBy(int signal) { return {Exit::killed, signal}; }
std::ostream& operator<<(std::ostream& stream, const Exit& exit);

/// Runs body(0) to body(count - 1), each in a process of its own. A GoogleTest failure there is
/// printed and makes that exit `failed`. No child or grandchild outlives the call. The limit starts
/// anew whenever `progress`, if there is one, returns another number.
[[nodiscard]] std::vector<Exit> run_forked(int count, const std::function<void(int)>& body,
                                           Seconds limit = kTimeLimit,
                                           const std::function<uint64_t()>& progress = {});

enum class Mode : uint8_t { processes, threads };
std::ostream& operator<<(std::ostream& stream, Mode mode);

struct Job {
  int size = 2;
  Mode mode = Mode::processes;
  Seconds limit = kTimeLimit;
  /// May change a rank's options, or its process, just before it joins.
  std::function<void(tutti_comm_options&)> prepare;
};

/// A body that destroys the communicator itself takes it by reference and sets it to null.
using RankBody = std::function<void(tutti_comm*&)>;

/// Runs `body` on each rank of a new communicator. Threads share their process's exit.
[[nodiscard]] std::vector<Exit> run_ranks(const Job& job, const RankBody& body);
/// The same, and fails the test unless every rank passes.
void expect_ranks_pass(const Job& job, const RankBody& body);
void expect_all_passed(const std::vector<Exit>& exits);

tutti_unique_id new_id();
/// The options point to `id`.
tutti_comm_options options_for(const tutti_unique_id& id, int rank, int size);

/// Says whether the shell ended with 0.
bool run_shell(const std::string& script);

/// Stops all of this process for `time`, as Ctrl-Z would, and then lets it go on. Any thread may
/// call.
void suspend_for(Seconds time);

/// Turns a process of root's into one of a user without privileges.
void become_nobody();

void* map_shared(size_t bytes);
void unmap_shared(void* address, size_t bytes);

/// A value that all ranks see, if it is made before they start.
template <class T>
class Shared {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  Shared() : value_(new (map_shared(sizeof(T))) T{}) {}
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { unmap_shared(value_, sizeof(T)); }

  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }

 private:
  T* value_;
};

/// std::latch between processes. It does not use the library under test.
class Latch {
 public:
  explicit Latch(int count) { *left_ = count; }

  void count_down() const;
  [[nodiscard]] bool is_open() const { return *left_ <= 0; }
  void wait() const;
  void arrive_and_wait() const;

 private:
  Shared<std::atomic<int>> left_;
};

}  // namespace tutti::test
