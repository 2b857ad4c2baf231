#include "ccu/names.hpp"

#include <set>

#include "ccu/instance.hpp"

namespace tutti::cann::ccu {

void give_names(const Kernel& kernel, Instance& instance, program::Builder& builder) {
  const int rank = builder.rank();
  if (kernel.events != 0)
    builder.name({program::Space::flags, rank, 0, kWordBytes, "event", kernel.events});
  if (kernel.buffers != 0)
    builder.name({program::Space::scratch, rank, 0, kBufferBytes, "CcuBuffer", kernel.buffers});

  std::set<std::pair<int, uint64_t>> named;
  const auto name = [&](int owner, uint64_t offset) {
    const program::Name found = instance.name_at(owner, offset);
    if (named.emplace(owner, found.offset).second) builder.name(found);
  };
  for (const std::optional<uint64_t>& offset : kernel.registers) {
    if (offset) name(rank, *offset);
  }
  for (const auto& [offset, used] : kernel.reserved_events) name(rank, offset);
  for (const std::vector<Statement>& block : kernel.blocks) {
    for (const Statement& statement : block) {
      if (const auto* put = std::get_if<WriteVariable>(&statement.what))
        name(put->peer, put->offset);
      const auto* signal = std::get_if<Signal>(&statement.what);
      if (signal == nullptr || signal->flag.kind == Flag::event) continue;
      const bool is_remote = signal->flag.kind == Flag::notify && !signal->waits;
      name(is_remote ? signal->flag.peer : rank, signal->flag.slot.offset);
    }
  }
}

}  // namespace tutti::cann::ccu
