#include "acl/launches.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "acl/stream.hpp"

namespace tutti::cann {
namespace {

thread_local Launches* outermost_call = nullptr;
thread_local Launches* open_group = nullptr;

bool launches_block() {
  const char* value = std::getenv("ASCEND_LAUNCH_BLOCKING");
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace

Launches::Launches() {
  if (outermost_call == nullptr) outermost_call = this;
}

Launches::~Launches() {
  leave();
  if (outermost_call == this) outermost_call = nullptr;
  if (open_group == this) open_group = nullptr;
}

Launches* Launches::current() { return open_group != nullptr ? open_group : outermost_call; }

void Launches::gather_in(Launches* group) { open_group = group; }

Launches* Launches::group() { return open_group; }

bool Launches::add(const Stream& stream, bool blocks) {
  for (Entry& entry : entries_) {
    if (entry.stream.get() != &stream) continue;
    entry.blocks |= blocks;
    return false;
  }
  entries_.push_back({stream.shared_from_this(), blocks});
  return true;
}

std::vector<Launches::Entry> Launches::leave() {
  for (const Entry& entry : entries_) entry.stream->leave();
  return std::exchange(entries_, {});
}

void Launches::finish() {
  for_all(deferred_, [](const auto& step) { step(); });
  if (entries_.empty()) return;
  const std::vector<Entry> entries = leave();
  if (!launches_block()) return;
  for_all(entries, [](const Entry& entry) {
    if (entry.blocks && !entry.stream->capture()) entry.stream->synchronize();
  });
}

}  // namespace tutti::cann
