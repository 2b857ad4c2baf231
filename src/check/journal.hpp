// A rank's kernels and its last launches, in shared memory. The host's other ranks read them when
// they please, so a launch is checked without any help from its peers.
#pragma once

#include <atomic>
#include <map>
#include <span>

#include "check/launches.hpp"
#include "check/tallies.hpp"
#include "transport/fabric.hpp"

namespace tutti::check {

/// A word of a rank's memory or board, as a launch finds it.
struct FoundWord {
  static constexpr uint64_t kOnBoard = uint64_t{1} << 63;

  uint64_t address;
  uint64_t value;
};

/// Where the words of a journal lie. Its owner stores each with a release, paired with a reader's
/// acquire: whoever sees a word also sees all that were stored before it.
class JournalPages {
 public:
  using Word = std::atomic<uint64_t>;

  static constexpr uint64_t kLaunchesKept = 256;
  static constexpr size_t kMostLoadedWords = 128;

  /// The spare words of a board.
  enum Spare : uint8_t { place, seal, tickets };
  /// In `seal`, of a rank that keeps no journal. Any other value is repeated in the journal's head
  /// for as long as that is allocated.
  static constexpr uint64_t kOff = 1;

  /// `is_stuck` is 1 while the thread that last added a kernel or a stream is held up by a launch.
  enum Head : uint8_t { own_seal, version, begun, streams, is_stuck, newest_kernel, kHeadWords };
  /// A kernel's text follows these.
  enum KernelField : uint8_t { previous_kernel, text_bytes, kKernelWords };
  /// `settled` is the launch's number + 1 if all earlier ones had ended, at the ticket
  /// `settled_at`, before it began. Only then do its tallies count.
  enum Field : uint8_t { settled, settled_at, began, ended, state, kernel, words, kFields };
  enum State : uint8_t { held, running, refused };

  JournalPages(void* start, int ranks) : start_(static_cast<Word*>(start)), ranks_(ranks) {}

  size_t most_words() const { return kMostLoadedWords + 8 * ranks_; }
  size_t bytes() const { return (kHeadWords + kLaunchesKept * stride()) * sizeof(Word); }

  Word& operator[](Head field) const { return start_[field]; }
  Word* entry(uint64_t number) const {
    return start_ + kHeadWords + number % kLaunchesKept * stride();
  }
  Word* tallies(uint64_t number) const { return entry(number) + kFields; }
  Word* arguments(uint64_t number) const { return tallies(number) + 2 * ranks_; }
  Word* found_words(uint64_t number) const { return arguments(number) + program::kMostArguments; }
  std::vector<FoundWord> read_words(uint64_t number) const;
  /// Whether a later launch may have begun to take this one's entry.
  bool has_lost(uint64_t number) const { return (*this)[begun] >= number + kLaunchesKept; }

 private:
  size_t stride() const {
    return kFields + 2 * ranks_ + program::kMostArguments + 2 * most_words();
  }

  Word* start_;
  size_t ranks_;
};

/// The spare words of the boards of one communicator.
struct Spares {
  std::vector<uint64_t> offsets;  ///< by rank

  JournalPages::Word& at(const Fabric& fabric, int rank, JournalPages::Spare which) const {
    std::byte* first = fabric.host().window(rank).board.data() + offsets[rank];
    return reinterpret_cast<JournalPages::Word*>(first)[which];
  }
  JournalPages::Word& tickets(const Fabric& fabric) const {
    return at(fabric, fabric.host().ranks().front(), JournalPages::tickets);
  }
};

/// The owner's side. One thread uses it at a time.
class Journal {
 public:
  Journal(const Fabric& fabric, const Spares& spares);
  Journal(const Journal&) = delete;
  ~Journal();

  /// For the kernels to add to.
  Tally* tallies() const { return tallies_; }
  void add_kernel(std::string_view text);
  void add_stream();
  void set_stuck(bool is_stuck);

  /// Returns the launch's number.
  uint64_t begin(const Fabric& fabric, size_t kernel, std::span<const uint64_t> arguments,
                 std::span<const FoundWord> words, JournalPages::State state);
  void set_state(uint64_t number, JournalPages::State state);
  /// False if there is no room for it.
  bool add_word(uint64_t number, FoundWord word);
  std::vector<FoundWord> words(uint64_t number) const;
  void end(const Fabric& fabric, uint64_t number);

 private:
  struct Free {
    void operator()(void* block) const;
  };

  void* allocate(size_t bytes);
  uint64_t offset_of(const void* block) const;
  void increase(JournalPages::Word& word);

  const Spares& spares_;
  size_t tally_count_;
  std::vector<std::unique_ptr<void, Free>> blocks_;
  JournalPages pages_;
  Tally* tallies_;
  size_t unended_ = 0;
};

}  // namespace tutti::check
