#include "check/journal.hpp"

#include <cstring>

#include "base/arena.hpp"
#include "base/clock.hpp"
#include "base/digest.hpp"

namespace tutti::check {
namespace {

using Pages = JournalPages;

void put(Pages::Word& word, uint64_t value) { word.store(value, std::memory_order_release); }

}  // namespace

std::vector<FoundWord> JournalPages::read_words(uint64_t number) const {
  std::vector<FoundWord> found(std::min<uint64_t>(entry(number)[words], most_words()));
  const Word* next = found_words(number);
  for (FoundWord& word : found) word = {*next++, *next++};
  return found;
}

void Journal::Free::operator()(void* block) const { Arena::mine().release(block); }

Journal::Journal(const Fabric& fabric, const Spares& spares)
    : spares_(spares),
      tally_count_(2 * static_cast<size_t>(fabric.size())),
      pages_(allocate(Pages(nullptr, fabric.size()).bytes()), fabric.size()),
      tallies_(static_cast<Tally*>(
          blocks_.emplace_back(Arena::mine().allocate(tally_count_ * sizeof(Tally))).get())) {
  put(pages_.entry(0)[Pages::settled], 1);

  const uint64_t seal = Digest("journal").add(now().time_since_epoch().count()).value() | 2;
  put(pages_[Pages::own_seal], seal);
  put(spares.at(fabric, fabric.rank(), Pages::place), offset_of(blocks_.front().get()));
  put(spares.at(fabric, fabric.rank(), Pages::seal), seal);
}

Journal::~Journal() { put(pages_[Pages::own_seal], 0); }

void* Journal::allocate(size_t bytes) {
  std::unique_ptr<void, Free> block(Arena::mine().allocate(bytes, Arena::Use::scratch));
  // A peer that is late to look must find it mapped, if no longer sealed.
  Arena::mine().pin(block.get(), bytes);
  // It is no memory of the user's, so a kernel that strays into it is out of bounds.
  Arena::mine().with_directory([&](Directory& directory) {
    directory.remove(reinterpret_cast<uintptr_t>(block.get()), bytes);
  });
  return blocks_.emplace_back(std::move(block)).get();
}

uint64_t Journal::offset_of(const void* block) const {
  return Arena::mine().offset_of(block, 1).value_or(0);
}

void Journal::increase(Pages::Word& word) { put(word, word.load(std::memory_order_relaxed) + 1); }

void Journal::add_kernel(std::string_view text) {
  auto* block =
      static_cast<Pages::Word*>(allocate(Pages::kKernelWords * sizeof(Pages::Word) + text.size()));
  std::memcpy(static_cast<void*>(block + Pages::kKernelWords), text.data(), text.size());
  put(block[Pages::previous_kernel], pages_[Pages::newest_kernel]);
  put(block[Pages::text_bytes], text.size());
  put(pages_[Pages::newest_kernel], offset_of(block) + 1);
  increase(pages_[Pages::version]);
}

void Journal::add_stream() { increase(pages_[Pages::streams]); }

void Journal::set_stuck(bool is_stuck) { put(pages_[Pages::is_stuck], is_stuck ? 1 : 0); }

uint64_t Journal::begin(const Fabric& fabric, size_t kernel, std::span<const uint64_t> arguments,
                        std::span<const FoundWord> words, Pages::State state) {
  const uint64_t number = pages_[Pages::begun];
  Pages::Word* entry = pages_.entry(number);
  put(entry[Pages::ended], kNever);
  put(entry[Pages::state], state);
  put(entry[Pages::kernel], kernel);
  put(entry[Pages::words], 0);
  for (size_t i = 0; i < arguments.size(); ++i) put(pages_.arguments(number)[i], arguments[i]);
  for (const FoundWord& word : words) add_word(number, word);
  put(entry[Pages::began], ++spares_.tickets(fabric));
  increase(pages_[Pages::begun]);
  increase(pages_[Pages::version]);
  ++unended_;
  return number;
}

void Journal::set_state(uint64_t number, Pages::State state) {
  if (!pages_.has_lost(number)) put(pages_.entry(number)[Pages::state], state);
  increase(pages_[Pages::version]);
}

bool Journal::add_word(uint64_t number, FoundWord word) {
  Pages::Word& count = pages_.entry(number)[Pages::words];
  if (pages_.has_lost(number) || count == pages_.most_words()) return false;
  put(pages_.found_words(number)[2 * count], word.address);
  put(pages_.found_words(number)[2 * count + 1], word.value);
  increase(count);
  increase(pages_[Pages::version]);
  return true;
}

std::vector<FoundWord> Journal::words(uint64_t number) const {
  return pages_.has_lost(number) ? std::vector<FoundWord>() : pages_.read_words(number);
}

void Journal::end(const Fabric& fabric, uint64_t number) {
  const Ticket ticket = ++spares_.tickets(fabric);
  if (!pages_.has_lost(number)) put(pages_.entry(number)[Pages::ended], ticket);
  if (--unended_ == 0) {
    const uint64_t next = pages_[Pages::begun];
    for (size_t i = 0; i < tally_count_; ++i) put(pages_.tallies(next)[i], tallies_[i]);
    put(pages_.entry(next)[Pages::settled_at], ticket);
    put(pages_.entry(next)[Pages::settled], next + 1);
  }
  increase(pages_[Pages::version]);
}

}  // namespace tutti::check
