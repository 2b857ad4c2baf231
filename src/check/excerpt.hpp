// The launches that bear on one launch, copied from the journals of its host.
#pragma once

#include <deque>
#include <functional>

#include "check/journal.hpp"

namespace tutti::check {

/// What one rank has learnt of its host's journals.
class Journals {
 public:
  struct Kernel {
    std::optional<std::string> text;  // until it is needed, unless it is too long
    std::shared_ptr<const program::Program> program;
    std::optional<Outline> outline;
  };

  /// Kernels with a longer text are not read.
  Journals(const Spares& spares, size_t most_text_bytes)
      : spares_(spares), most_text_bytes_(most_text_bytes), ranks_(spares.offsets.size()) {}

  /// False if the rank keeps none that can be read from here.
  bool is_seen(const Fabric& fabric, int rank) const;
  /// Empty also if the rank has not begun to keep one.
  std::optional<JournalPages> pages(const Fabric& fabric, int rank) const;
  /// It changes whenever a journal does.
  uint64_t version(const Fabric& fabric) const;
  Ticket last_ticket(const Fabric& fabric) const { return spares_.tickets(fabric); }

  /// Fetches those that are new, and returns how many the rank has.
  size_t count_kernels(const Fabric& fabric, int rank);
  const program::Program& program(int rank, size_t kernel);
  /// As Outline::has_signal. A kernel that is too long to read may have any.
  bool has_signal(int rank, size_t kernel, bool waits, int owner, uint64_t offset, uint64_t mask);

 private:
  struct Known {
    uint64_t newest = 0;
    std::deque<Kernel> kernels;
  };

  const Spares& spares_;
  size_t most_text_bytes_;
  std::vector<Known> ranks_;
};

/// Eight bytes of this process, if they are mapped. They may be changing, or have been freed.
std::optional<uint64_t> peek_word(uint64_t address);

class Excerpt final : public Surroundings {
 public:
  /// Shows the peers a word that one of this rank's launches will find. False if there is no room.
  using Show = std::function<bool(uint64_t number, FoundWord word)>;

  /// Around this rank's launch of that number. Throws if the journals no longer hold it all.
  Excerpt(const Fabric& fabric, Journals& journals, uint64_t number, Show show);

  const std::vector<Launch>& launches() const { return launches_; }
  size_t own() const { return own_; }
  size_t kernel_of(size_t launch) const { return details_[launch].kernel; }

  bool is_seen(int rank) override { return seen_[rank]; }
  Word word(size_t launch, program::Space space, uint64_t address, bool is_ahead) override;
  Bounds bounds(size_t launch, int owner, uint64_t address, uint64_t bytes) override;
  bool is_awaited_elsewhere(size_t launch, uint64_t offset, uint64_t mask) override;

 private:
  struct Details {
    size_t kernel;
    std::vector<FoundWord> words;
  };
  /// A rank's first launch in the excerpt.
  struct Cut {
    int rank;
    JournalPages pages;
    uint64_t number;

    void move_back(Ticket latest);
    Tally tally(size_t index) const { return pages.tallies(number)[index]; }
  };

  static void balance(std::vector<Cut>& cuts);
  void copy_launches(const Cut& cut, Ticket last);

  const Fabric& fabric_;
  Journals& journals_;
  Show show_;
  std::vector<bool> seen_;
  std::vector<Launch> launches_;
  std::vector<Details> details_;
  size_t own_ = 0;
};

}  // namespace tutti::check
