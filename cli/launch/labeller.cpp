#include "launch/labeller.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

namespace tutti::cli {
namespace {

constexpr size_t kReadBytes = 64 << 10;
constexpr size_t kLongestLine = 1 << 20;
// Enough reads to empty the largest pipe, yet a bound on a writer that never stops.
constexpr int kMostReads = 16;

bool write_all(int sink, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(sink, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
      continue;
    }
    if (errno != EAGAIN && errno != EINTR) return false;
    pollfd room{sink, POLLOUT};
    poll(&room, 1, -1);
  }
  return true;
}

}  // namespace

Labeller::Labeller(Descriptor source, int sink, std::string label)
    : source_(std::move(source)), sink_(sink), label_(std::move(label)) {
  fcntl(source_.get(), F_SETFL, O_NONBLOCK);
}

void Labeller::pump() {
  for (int reads = 0; reads < kMostReads && read_some(); ++reads) write_lines();
  if (source() < 0) finish();
}

void Labeller::finish() {
  for (int reads = 0; reads < kMostReads && read_some(); ++reads) write_lines();
  source_ = {};
  if (pending_.empty()) return;
  pending_ += '\n';
  write_lines();
}

bool Labeller::read_some() {
  if (source() < 0) return false;
  char buffer[kReadBytes];
  const ssize_t got = read(source(), buffer, sizeof buffer);
  if (got == 0) source_ = {};
  if (got <= 0) return false;
  pending_.append(buffer, got);
  if (pending_.size() > kLongestLine && pending_.find('\n') == std::string::npos) pending_ += '\n';
  return true;
}

void Labeller::write_lines() {
  std::string lines;
  size_t start = 0;
  for (size_t end = 0; (end = pending_.find('\n', start)) != std::string::npos; start = end + 1)
    lines.append(label_).append(pending_, start, end + 1 - start);
  pending_.erase(0, start);
  // If our reader has gone, the rank learns it as it would without labels: by SIGPIPE.
  if (!write_all(sink_, lines)) source_ = {};
}

}  // namespace tutti::cli
