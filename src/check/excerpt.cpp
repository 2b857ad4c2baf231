#include "check/excerpt.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "base/arena.hpp"
#include "program/text.hpp"

namespace tutti::check {
namespace {

[[noreturn]] void fail_to_keep_up() {
  fail(TUTTI_ERROR_UNDECIDED,
       "a kernel has been running, or a signal has been left set, for over {} launches.",
       JournalPages::kLaunchesKept - 1);
}

bool is_mapped(uint64_t address, uint64_t bytes) {
  const uint64_t page = round_down(address, page_size());
  return msync(reinterpret_cast<void*>(page), address + bytes - page, MS_ASYNC) == 0;
}

// The block of a journal that has gone may be anyone's by now, and be written in any way.
__attribute__((no_sanitize("thread"))) bool still_has_seal(const void* word, uint64_t seal) {
  return *static_cast<const volatile uint64_t*>(word) == seal;
}

}  // namespace

__attribute__((no_sanitize("address", "thread"))) std::optional<uint64_t> peek_word(
    uint64_t address) {
  struct [[gnu::packed, gnu::may_alias]] Unaligned {
    uint64_t value;
  };
  const auto* word = reinterpret_cast<const Unaligned*>(address);
  Arena& arena = Arena::mine();
  const bool is_there = arena.offset_of(word, sizeof *word)
                            ? arena.head().directory.covers(address, sizeof *word)
                            : is_mapped(address, sizeof *word);
  if (!is_there) return {};
  const uint64_t value = word->value;
  return value;
}

bool Journals::is_seen(const Fabric& fabric, int rank) const {
  return fabric.host().has(rank) &&
         (spares_.at(fabric, rank, JournalPages::seal) == 0 || pages(fabric, rank));
}

std::optional<JournalPages> Journals::pages(const Fabric& fabric, int rank) const {
  const uint64_t seal = spares_.at(fabric, rank, JournalPages::seal);
  if (seal <= JournalPages::kOff) return {};
  const uint64_t place = spares_.at(fabric, rank, JournalPages::place);
  const JournalPages pages(fabric.host().process(rank).map_arena(place), fabric.size());
  return still_has_seal(&pages[JournalPages::own_seal], seal) ? std::optional(pages) : std::nullopt;
}

uint64_t Journals::version(const Fabric& fabric) const {
  uint64_t sum = 0;
  for (const int rank : fabric.host().ranks()) {
    const std::optional<JournalPages> kept = pages(fabric, rank);
    sum += kept ? (*kept)[JournalPages::version].load()
                : spares_.at(fabric, rank, JournalPages::seal).load();
  }
  return sum;
}

size_t Journals::count_kernels(const Fabric& fabric, int rank) {
  Known& known = ranks_[rank];
  const std::optional<JournalPages> kept = pages(fabric, rank);
  if (!kept) return known.kernels.size();
  const auto demand_sealed = [&] {
    if (!pages(fabric, rank)) fail(TUTTI_ERROR_UNDECIDED, "rank {} has gone.", rank);
  };
  const uint64_t newest = (*kept)[JournalPages::newest_kernel];
  std::deque<Kernel> fresh;
  for (uint64_t place = newest; place != known.newest;) {
    demand_sealed();
    const auto* block =
        reinterpret_cast<JournalPages::Word*>(fabric.host().process(rank).map_arena(place - 1));
    const uint64_t bytes = block[JournalPages::text_bytes];
    place = block[JournalPages::previous_kernel];
    demand_sealed();
    const auto* text = reinterpret_cast<const char*>(block + JournalPages::kKernelWords);
    fresh.emplace_front();
    if (bytes <= most_text_bytes_) fresh.front().text.emplace(text, bytes);
  }
  demand_sealed();
  std::ranges::move(fresh, std::back_inserter(known.kernels));
  known.newest = newest;
  return known.kernels.size();
}

const program::Program& Journals::program(int rank, size_t kernel) {
  Kernel& known = ranks_[rank].kernels[kernel];
  if (known.program) return *known.program;
  if (!known.text) {
    fail(TUTTI_ERROR_UNDECIDED,
         "a kernel of rank {} is too long for the budget of so many ranks. Test with fewer, or "
         "with TUTTI_STRICT=1.",
         rank);
  }
  known.program = program::from_text(*known.text);
  known.text.reset();
  return *known.program;
}

bool Journals::has_signal(int rank, size_t kernel, bool waits, int owner, uint64_t offset,
                          uint64_t mask) {
  Kernel& known = ranks_[rank].kernels[kernel];
  if (!known.program && !known.text) return true;
  if (!known.outline) known.outline.emplace(program(rank, kernel), rank);
  return known.outline->has_signal(waits, owner, offset, mask);
}

Excerpt::Excerpt(const Fabric& fabric, Journals& journals, uint64_t number, Show show)
    : fabric_(fabric), journals_(journals), show_(std::move(show)), seen_(fabric.size()) {
  // Whatever a launch that has ended by now has waited for, is in a journal by now.
  const Ticket last = journals.last_ticket(fabric);
  std::vector<Cut> cuts;
  Ticket began = 0;
  for (const int rank : fabric.host().ranks()) {
    seen_[rank] = journals.is_seen(fabric, rank);
    const std::optional<JournalPages> pages = journals.pages(fabric, rank);
    if (!pages) continue;
    cuts.push_back({rank, *pages, (*pages)[JournalPages::begun] + 1});
    if (rank == fabric.rank()) began = pages->entry(number)[JournalPages::began];
  }
  for (Cut& cut : cuts) cut.move_back(began);
  balance(cuts);
  for (const Cut& cut : cuts) copy_launches(cut, last);
  for (const Cut& cut : cuts) {
    if (cut.pages.has_lost(cut.number)) fail_to_keep_up();
    if (!journals.pages(fabric, cut.rank))
      fail(TUTTI_ERROR_UNDECIDED, "rank {} has gone.", cut.rank);
  }
  const auto own = std::ranges::find_if(launches_, [&](const Launch& launch) {
    return launch.rank == fabric.rank() && launch.number == number;
  });
  if (own == launches_.end()) fail_to_keep_up();
  own_ = own - launches_.begin();
}

// To the last point before it at which the rank had no launch under way, by the ticket `latest`.
void Excerpt::Cut::move_back(Ticket latest) {
  do {
    if (number == 0 || pages.has_lost(number - 1)) fail_to_keep_up();
    --number;
  } while (pages.entry(number)[JournalPages::settled] != number + 1 ||
           pages.entry(number)[JournalPages::settled_at] > latest);
}

// A signal must not cross the cuts, so the side that is ahead goes back until none does.
void Excerpt::balance(std::vector<Cut>& cuts) {
  for (bool moved = true; std::exchange(moved, false);) {
    for (Cut& sender : cuts) {
      for (Cut& taker : cuts) {
        const Tally excess =
            sender.tally(tally_of_sent(taker.rank)) - taker.tally(tally_of_taken(sender.rank));
        if (excess == 0) continue;
        (static_cast<int32_t>(excess) >= 0 ? sender : taker).move_back(kNever);
        moved = true;
      }
    }
  }
}

void Excerpt::copy_launches(const Cut& cut, Ticket last) {
  const uint64_t end = cut.pages[JournalPages::begun];
  const size_t kernels = journals_.count_kernels(fabric_, cut.rank);
  for (uint64_t number = cut.number; number < end; ++number) {
    const JournalPages::Word* entry = cut.pages.entry(number);
    const size_t kernel = entry[JournalPages::kernel];
    if (cut.pages.has_lost(number) || kernel >= kernels) fail_to_keep_up();
    const Ticket ended = entry[JournalPages::ended];
    const uint64_t state = entry[JournalPages::state];
    if (entry[JournalPages::began] > last || state == JournalPages::refused) continue;
    const program::Program& program = journals_.program(cut.rank, kernel);
    const JournalPages::Word* arguments = cut.pages.arguments(number);
    launches_.push_back({&program,
                         cut.rank,
                         number,
                         {arguments, arguments + program.spec().arguments},
                         entry[JournalPages::began],
                         ended <= last ? ended : kNever,
                         state == JournalPages::held});
    details_.push_back({kernel, cut.pages.read_words(number)});
  }
}

Surroundings::Word Excerpt::word(size_t launch, program::Space space, uint64_t address,
                                 bool is_ahead) {
  const bool on_board = space == program::Space::board;
  std::vector<FoundWord>& words = details_[launch].words;
  const auto found = std::ranges::find(words, on_board ? address | FoundWord::kOnBoard : address,
                                       &FoundWord::address);
  if (found != words.end()) return {Word::known, found->value};
  const auto is_loaded = [](const FoundWord& word) { return word.address < FoundWord::kOnBoard; };
  if (on_board || !is_ahead || launches_[launch].ended != kNever ||
      std::ranges::count_if(words, is_loaded) >= std::ptrdiff_t{JournalPages::kMostLoadedWords} ||
      words.size() == JournalPages(nullptr, fabric_.size()).most_words()) {
    return {Word::unknown};
  }
  if (launches_[launch].rank != fabric_.rank()) return {Word::awaited};
  const std::optional<uint64_t> value = peek_word(address);
  if (!value || !show_(launches_[launch].number, {address, *value})) return {Word::unknown};
  words.push_back({address, *value});
  return {Word::known, *value};
}

Surroundings::Bounds Excerpt::bounds(size_t launch, int owner, uint64_t address, uint64_t bytes) {
  Process& process = fabric_.host().process(owner);
  if (process.arena_head().directory.covers(address, bytes)) return Bounds::inside;
  if (launches_[launch].rank != owner) return Bounds::outside;
  // A rank may use any memory of its own, and only an allocation's end is known.
  if (process.arena_head().extents.offset_of(address, 1)) return Bounds::outside;
  return process.is_self() && !is_mapped(address, bytes) ? Bounds::outside : Bounds::unknown;
}

bool Excerpt::is_awaited_elsewhere(size_t launch, uint64_t offset, uint64_t mask) {
  const int rank = launches_[launch].rank;
  for (size_t kernel = journals_.count_kernels(fabric_, rank); kernel-- > 0;) {
    if (kernel == kernel_of(launch)) continue;
    if (journals_.has_signal(rank, kernel, true, rank, offset, mask)) return true;
  }
  return false;
}

}  // namespace tutti::check
