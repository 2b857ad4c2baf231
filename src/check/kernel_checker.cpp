#include "check/kernel_checker.hpp"

#include <cstdio>
#include <thread>

#include "base/thread.hpp"
#include "check/machine.hpp"
#include "check/stall.hpp"
#include "program/text.hpp"

namespace tutti::check {
namespace {

using namespace std::chrono_literals;

// Each rank reads and runs all ranks' kernels, so a host's ranks share these.
constexpr uint64_t kStepsOfACheck = uint64_t{1} << 26;
constexpr size_t kTextOfACheck = 256 * kMiB;
constexpr size_t kRanksPerShare = 4;
constexpr uint64_t kStepsOfAStrictCheck = uint64_t{1} << 28;
constexpr size_t kMostCheckedInstructions = size_t{1} << 19;

constexpr double kSecondsHeld = 1;
// For a kernel that loads, since what it has loaded cannot be seen afterwards, and for one that
// would wait for all ranks anyway.
constexpr double kSecondsHeldLong = 10;
// A first launch that leaves a signal gives its taker time to begin. If it had ended by then, the
// two would count as ordered, and a signal that is sent too early would go unnoticed.
constexpr double kSecondsForATaker = 0.05;
// Most waits are for a peer that is a little late, and need no judging.
constexpr double kSecondsBeforeJudging = 0.02;
constexpr auto kFirstPause = 20us;
constexpr auto kPause = 2000us;
constexpr auto kWatchTick = 100ms;
// A launch that is not new is checked all the same if it takes this long.
constexpr unsigned kTicksBeforeSuspicion = 3;

// A peer may be storing the word. Then the check goes by that store, and not by this value.
__attribute__((no_sanitize("thread"))) uint64_t peek_board(const std::byte* word) {
  struct [[gnu::packed, gnu::may_alias]] Unaligned {
    uint64_t value;
  };
  return reinterpret_cast<const Unaligned*>(word)->value;
}

// The engine then says what has happened.
bool is_broken(const Fabric& fabric) {
  const std::vector<Liveness> liveness = fabric.check_liveness();
  return liveness[fabric.rank()] != Liveness::present ||
         std::ranges::any_of(liveness, [](Liveness one) { return one > Liveness::left; });
}

// What the ranks check together in place of a kernel that is known to be faulty, so that all
// refuse.
KernelChecker::ProgramPtr stand_in(const program::Spec& spec, std::string_view report) {
  return program::record_program(spec, [&](program::Builder& p) {
    p.require(program::Value(0) != 0, std::string(report.substr(0, program::kMostTextBytes)));
  });
}

}  // namespace

KernelChecker::KernelChecker(const std::shared_ptr<const Fabric>& fabric, Options options)
    : fabric_(fabric),
      options_(std::move(options)),
      rank_(fabric->rank()),
      is_strict_(options_.level == TUTTI_CHECK_STRICT),
      neighbours_(fabric->host().ranks().size()),
      journals_(options_.spares, is_strict_ ? SIZE_MAX : kTextOfACheck / neighbours_ / neighbours_),
      is_off_(options_.level == TUTTI_CHECK_NONE) {
  JournalPages::Word& seal = options_.spares.at(*fabric, rank_, JournalPages::seal);
  if (seal != 0) fail_argument("the communicator has a kernel checker, or the words are in use.");
  if (is_off_) {
    seal = JournalPages::kOff;
  } else {
    journal_.emplace(*fabric, options_.spares);
  }
}

size_t KernelChecker::add_kernel(const Fabric& fabric, const ProgramPtr& kernel,
                                 const ProgramPtr& model) {
  const auto fits = [&](const ProgramPtr& program) {
    return program->parts()[rank_].code.size() <= kMostCheckedInstructions;
  };
  const std::lock_guard lock(mutex_);
  if (!is_off_ && !fits(kernel)) {
    Kernel large{kernel};
    deliver(large,
            {Finding::undecided,
             fmt::format("it has over {} instructions, so this rank's kernels are checked no more.",
                         kMostCheckedInstructions)});
    // Its signals would not be counted.
    is_off_ = true;
    options_.spares.at(fabric, rank_, JournalPages::seal) = JournalPages::kOff;
  }
  if (is_off_ || !journal_) {
    kernels_.push_back({kernel});
    return kernels_.size() - 1;
  }
  const program::Program& checked = fits(model) ? *model : *kernel;
  const Outline outline(checked, rank_);
  Kernel added{with_tallies(*kernel, rank_, journal_->tallies()), outline.board_words,
               outline.loads_memory, !outline.loads_memory && !outline.signals_itself,
               Budget(Outline(*kernel, rank_).steers)};
  maker_ = Waiter::of_this_thread();
  if (!is_watched_) {
    start_background_thread("tutti-check", [weak = weak_from_this()] {
      for (;;) {
        std::this_thread::sleep_for(kWatchTick);
        const std::shared_ptr<KernelChecker> checker = weak.lock();
        if (!checker || !checker->watch()) return;
      }
    }).detach();
    is_watched_ = true;
  }
  const std::string text = program::to_text(checked);
  kernels_.push_back(std::move(added));
  try {
    journal_->add_kernel(text);
  } catch (...) {
    kernels_.pop_back();
    throw;
  }
  return kernels_.size() - 1;
}

void KernelChecker::add_stream() {
  const std::lock_guard lock(mutex_);
  maker_ = Waiter::of_this_thread();
  if (journal_) journal_->add_stream();
}

size_t KernelChecker::count_arguments(size_t kernel) {
  const std::lock_guard lock(mutex_);
  if (kernel >= kernels_.size()) fail_argument("the checker has no kernel {}.", kernel);
  return kernels_[kernel].program->spec().arguments;
}

void KernelChecker::run(const Fabric& fabric, size_t kernel,
                        std::span<const uint64_t> model_arguments, double timeout,
                        const Execute& execute) {
  std::unique_lock lock(mutex_);
  const ProgramPtr& program = kernels_[kernel].program;
  const bool is_gathered = options_.is_gathered && !kernels_[kernel].has_run;
  const CasePtr launch = is_off_ ? nullptr : begin(fabric, kernel, model_arguments);
  lock.unlock();
  if (!launch) return execute(program);

  bool has_started = false;
  bool has_run = false;
  try {
    const double longest = is_strict_ ? timeout : kSecondsHeldLong;
    const bool is_long = is_gathered || launch->kernel->loads_memory;
    if (launch->is_new) hold(fabric, *launch, std::min(timeout, is_long ? longest : kSecondsHeld));
    has_started = true;
    execute(program);
    has_run = true;
    if (launch->is_new) advance(fabric, *launch, true);
  } catch (...) {
    const Error error = current_error();
    const bool is_refused = is_gathered && !has_run && error.status() == TUTTI_ERROR_PROGRAM;
    try {
      if (is_refused && !has_started) execute(stand_in(program->spec(), error.what()));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): ours is the whole report
    }
    // Peers may be waiting for it, unless they have refused theirs too, or the engine has told
    // them.
    if (!is_refused && has_started == has_run) fabric.fail(error);
    lock.lock();
    journal_->set_state(launch->number, JournalPages::refused);
    end(fabric, launch);
    lock.unlock();
    if (is_refused && !fabric.host().failed()) await_refused_peers(fabric);
    throw;
  }
  lock.lock();
  launch->kernel->has_run = true;
  if (launch->is_new && !is_strict_) {
    std::vector<FoundWord> words = journal_->words(launch->number);
    std::erase_if(words, [](const FoundWord& word) { return word.address >= FoundWord::kOnBoard; });
    launch->kernel->budget.note_check(model_arguments, words);
  }
  end(fabric, launch);
}

KernelChecker::CasePtr KernelChecker::begin(const Fabric& fabric, size_t index,
                                            std::span<const uint64_t> arguments) {
  Kernel& kernel = kernels_[index];
  auto launch = std::make_shared<Case>();
  launch->kernel = &kernel;
  launch->is_first = !kernel.has_run;
  std::vector<FoundWord> words;
  words.reserve(kernel.board_words.size());
  const auto need = is_strict_ ? Budget::Need::check : kernel.budget.need_of(arguments, words);
  if (need == Budget::Need::unaffordable) {
    deliver(kernel, {Finding::undecided,
                     "it has used up its budget of checks, and has new arguments again. "
                     "TUTTI_STRICT=1 checks every launch."});
  }
  launch->is_new = need == Budget::Need::check;
  // A check reads each when the kernel would, which may be after a wait.
  if (launch->is_new) words.clear();
  const std::byte* board = fabric.host().window(rank_).board.data();
  for (const uint64_t offset : kernel.board_words) {
    words.push_back({offset | FoundWord::kOnBoard, peek_board(board + offset)});
  }
  cases_.push_back(launch);
  launch->number = journal_->begin(fabric, index, arguments, words,
                                   launch->is_new ? JournalPages::held : JournalPages::running);
  return launch;
}

void KernelChecker::end(const Fabric& fabric, const CasePtr& launch) {
  launch->has_ended = true;
  std::erase(cases_, launch);
  journal_->set_stuck(false);
  journal_->end(fabric, launch->number);
}

void KernelChecker::hold(const Fabric& fabric, Case& launch, double seconds) {
  Deadline deadline(seconds);
  Deadline for_a_taker(launch.is_first ? kSecondsForATaker : 0);
  const auto leaves_a_signal = [&] {
    return std::ranges::count(launch.outcome.untaken, rank_, &Outcome::Untaken::sender) != 0;
  };
  for (auto pause = kFirstPause; !fabric.host().failed(); pause = std::min(pause * 5 / 4, kPause)) {
    advance(fabric, launch);
    const bool may_run = launch.may_run && (for_a_taker.has_passed() || !leaves_a_signal());
    if (may_run || deadline.has_passed() || (pause == kPause && is_broken(fabric))) break;
    std::this_thread::sleep_for(pause);
  }
  const std::lock_guard lock(mutex_);
  journal_->set_state(launch.number, JournalPages::running);
  launch.is_released = true;
}

// Or this rank's next launch would be checked together with them.
void KernelChecker::await_refused_peers(const Fabric& fabric) {
  Deadline deadline(kSecondsHeldLong);
  const Ticket refused_at = journals_.last_ticket(fabric);
  for (const int rank : fabric.host().ranks()) {
    const std::optional<JournalPages> pages = journals_.pages(fabric, rank);
    if (!pages || (*pages)[JournalPages::begun] == 0) continue;
    const JournalPages::Word* last = pages->entry((*pages)[JournalPages::begun] - 1);
    while (last[JournalPages::began] < refused_at && last[JournalPages::ended] == kNever &&
           !deadline.has_passed()) {
      std::this_thread::sleep_for(kPause);
    }
  }
}

std::optional<Finding> KernelChecker::examine(const Fabric& fabric, Case& launch) {
  const uint64_t version = journals_.version(fabric);
  if (std::exchange(launch.version, version) != version) {
    launch.excerpt = std::make_unique<Excerpt>(fabric, journals_, launch.number,
                                               [this](uint64_t number, FoundWord word) {
                                                 const std::lock_guard lock(mutex_);
                                                 return journal_->add_word(number, word);
                                               });
    const size_t shares = std::max<size_t>(1, neighbours_ / kRanksPerShare);
    launch.outcome = Machine(fabric.size())
                         .run(launch.excerpt->launches(), *launch.excerpt,
                              is_strict_ ? kStepsOfAStrictCheck : kStepsOfACheck / shares);
    const std::lock_guard lock(mutex_);
    launch.kernel->budget.spend(launch.outcome.work * shares);
  }
  const Outcome& outcome = launch.outcome;
  if (outcome.finding && outcome.finding->kind != Finding::undecided) return outcome.finding;
  if (outcome.is_lost || outcome.lacks_word ||
      outcome.progress[launch.excerpt->own()] == Outcome::Progress::finished ||
      launch.waiting.seconds_at(0, now()) < kSecondsBeforeJudging) {
    return {};
  }
  const Stall stall = judge_stall(fabric, journals_, *launch.excerpt, outcome);
  if (launch.stalled.seconds_at(stall.signature, now()) < stall.patience) return {};
  if (stall.is_certain) return Finding{Finding::deadlock, stall.text};
  if (!std::exchange(launch.has_told_of_stall, true)) {
    std::fprintf(stderr, "tutti: rank %d is in a deadlock, unless a new kernel ends it: %s\n",
                 rank_, stall.text.c_str());
  }
  return {};
}

std::optional<Finding> KernelChecker::look(const Fabric& fabric, Case& launch, bool has_run) {
  if (const std::optional<Finding> first = examine(fabric, launch)) {
    // The ranks have moved on meanwhile, so a fault counts only if it is still there.
    if (std::optional<Finding> again = examine(fabric, launch)) return again;
  }
  const Outcome& outcome = launch.outcome;
  const Outcome::Progress own = outcome.progress[launch.excerpt->own()];
  launch.may_run = own != Outcome::Progress::unfinished && !outcome.lacks_word;
  launch.is_closed = has_run || outcome.is_lost || (outcome.waits.empty() && !outcome.lacks_word);
  if (!launch.is_closed) return {};
  if (outcome.is_out_of_sight && options_.is_gathered && launch.kernel->is_self_contained)
    return {};
  if (outcome.finding || own == Outcome::Progress::finished) return outcome.finding;
  return Finding{Finding::undecided, "it has got further than the check could follow."};
}

void KernelChecker::advance(const Fabric& fabric, Case& launch, bool has_run) {
  const std::lock_guard checking(checking_);
  if (launch.is_closed || launch.has_ended) return;
  std::optional<Finding> finding;
  try {
    finding = look(fabric, launch, has_run);
  } catch (const std::exception& error) {
    finding = {Finding::undecided, error.what()};
  }
  launch.is_closed |= finding.has_value();
  launch.may_run |= launch.is_closed;
  if (!finding || launch.has_ended) return;
  // Then this is likely to be a symptom, of a launch that has been refused.
  if (const std::optional<Error> failure = fabric.host().failure()) throw Error(*failure);
  const std::lock_guard lock(mutex_);
  deliver(*launch.kernel, *finding);
}

void KernelChecker::deliver(Kernel& kernel, const Finding& finding) {
  const std::string report = fmt::format("kernel \"{}\":\n{}: {}", kernel.program->spec().name,
                                         heading(finding.kind), finding.text);
  if (finding.kind != Finding::undecided || is_strict_) {
    throw Error(TUTTI_ERROR_PROGRAM, "the check refuses " + report, rank_);
  }
  if (std::exchange(kernel.has_warned, true)) return;
  std::fprintf(stderr, "tutti: rank %d runs, without a pass, %s\n", rank_, report.c_str());
}

bool KernelChecker::watch() {
  std::shared_ptr<const Fabric> fabric;
  try {
    std::vector<CasePtr> due;
    std::unique_lock lock(mutex_);
    // While a launch lasts, so does the communicator.
    if (!cases_.empty()) fabric = fabric_.lock();
    for (const CasePtr& launch : cases_) {
      maker_->note_launch(launch->scope);
      const bool is_slow = ++launch->ticks > kTicksBeforeSuspicion;
      const bool has_budget = is_strict_ || launch->kernel->budget.has_steps();
      if (has_budget && (launch->is_new ? launch->is_released : is_slow)) due.push_back(launch);
    }
    if (fabric) journal_->set_stuck(maker_->is_held());
    lock.unlock();
    for (const CasePtr& launch : due) advance(*fabric, *launch);
  } catch (...) {
    if (fabric) fabric->fail(current_error());
  }
  return !fabric_.expired();
}

}  // namespace tutti::check
