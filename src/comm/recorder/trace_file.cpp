#include "comm/recorder/trace_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "bootstrap/job_key.hpp"
#include "transport/recorder_state.hpp"

namespace tutti {
namespace {

// Every block is reserved now: on a full disk, a store into a hole would end the process.
Descriptor create_trace_file(const std::string& folder, size_t bytes, const TraceHead& head) {
  if (folder.empty()) {
    Descriptor memory = make_memory_file("tutti-trace");
    resize_memory_file(memory, bytes);
    return memory;
  }
  const std::string path =
      fmt::format("{}/{:016x}-{}{}", folder, head.communicator, head.rank, kTraceExtension);
  const auto give_up = [&](int error) {
    fail(TUTTI_ERROR_SYSTEM, "cannot write \"{}\": {}. Change TUTTI_TRACE_DIR or TUTTI_TRACE_MB.",
         path, std::generic_category().message(error));
  };
  // Going over the limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    give_up(EFBIG);
  }
  std::error_code reported_by_open;
  std::filesystem::create_directories(folder, reported_by_open);
  const int fd = ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (fd < 0) give_up(errno);
  Descriptor file(fd, "write a trace");
  if (const int error = posix_fallocate(file.get(), 0, static_cast<off_t>(bytes))) {
    unlink(path.c_str());
    give_up(error);
  }
  return file;
}

uint64_t this_process_tag() {
  struct Tag {
    uint64_t value = JobKey::random().words[0];
  };
  return per_process<Tag>().value;
}

// One boot of one machine, and one time namespace.
uint64_t this_clock_tag() {
  std::string boot;
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot)) return this_process_tag();
  std::error_code none_before_linux_5_6;
  boot += std::filesystem::read_symlink("/proc/self/ns/time", none_before_linux_5_6);
  const JobKey key = JobKey::from_name(boot);
  return key.words[0] ^ key.words[1];
}

}  // namespace

TraceFile::TraceFile(const std::string& folder, size_t bytes, TraceHead head)
    : file_(create_trace_file(folder, bytes, head)),
      mapping_(file_, bytes),
      slots_((bytes - sizeof head) / sizeof(TraceEvent)) {
  head.magic = TraceHead::kMagic;
  head.version = TraceHead::kVersion;
  head.slots = slots_;
  head.process = this_process_tag();
  head.clock = this_clock_tag();
  head.started = nanoseconds_of(now());
  head.started_on_wall =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  head.pid = getpid();
  gethostname(head.machine.data(), head.machine.size() - 1);
  this->head() = head;
}

void TraceFile::append(const TraceEvent& event) {
  const uint64_t at = written_.load(std::memory_order_relaxed);
  // Paired with the fence in last_events(): whoever sees the slot change also sees the last count.
  std::atomic_thread_fence(std::memory_order_release);
  slot(at).store(event);
  // Release: the event is whole, for a reader now and for one after a kill.
  written_.store(at + 1, std::memory_order_release);
  std::atomic_ref(head().written).store(at + 1, std::memory_order_release);
}

void TraceFile::note_failure(std::string_view text) {
  auto& field = head().failure;
  if (field[0] == '\0') text.copy(field.data(), field.size());
}

void TraceFile::close() {
  head().closed = 1;
  const size_t used = sizeof(TraceHead) + std::min(written_.load(), slots_) * sizeof(TraceEvent);
  [[maybe_unused]] const int only_saves_room = ftruncate(file_.get(), static_cast<off_t>(used));
}

std::vector<TraceEvent> TraceFile::last_events(unsigned types, size_t most) const {
  std::vector<TraceEvent> events;
  for (uint64_t at = written_.load(std::memory_order_acquire); at-- != 0 && events.size() < most;) {
    const TraceEvent event = slot(at).load();
    std::atomic_thread_fence(std::memory_order_acquire);
    if (written_.load(std::memory_order_relaxed) - at >= slots_) break;
    if ((event.type & types) != 0) events.push_back(event);
  }
  std::ranges::reverse(events);
  return events;
}

}  // namespace tutti
