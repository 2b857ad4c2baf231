#include "comm/communicator.hpp"

#include <algorithm>

#include "comm/calls/first_launch.hpp"
#include "comm/cuda/device_calls.hpp"
#include "comm/health/health.hpp"
#include "comm/membership/tuning_agreement.hpp"
#include "engine/copy_pool.hpp"
#include "program/text.hpp"

namespace tutti {
namespace {

// A request up to this size is tried on the thread that starts it: that costs less than a wake-up.
constexpr size_t kTryFirstBytes = 32 * kKiB;

std::vector<Operation> operations_of(std::vector<Call> batch) {
  std::vector<Operation> operations;
  operations.reserve(batch.size());
  for (Call& call : batch) operations.push_back({.call = std::move(call)});
  return operations;
}

double checked_seconds(double seconds, double fallback, const char* what) {
  if (!(seconds >= 0)) fail_argument("the {} is {}, but must not be negative.", what, seconds);
  return seconds == 0 ? fallback : seconds;
}

}  // namespace

CommOptions CommOptions::from(const tutti_comm_options& given) {
  CommOptions options{.name = given.name != nullptr ? given.name : "",
                      .settings = Settings::from_environment(),
                      .most_staging_bytes = SIZE_MAX};
  if (given.secret != nullptr) options.settings.secret = given.secret;
  if (given.host != nullptr) options.settings.host = given.host;
  try {
    parse_algorithm(options.settings.algorithm);
  } catch (const Error& error) {
    throw error.within("TUTTI_ALGORITHM");
  }
  try {
    for (const std::string& path : options.settings.program_files) {
      options.programs.push_back(program::load_file(path));
    }
  } catch (const Error& error) {
    throw error.within("TUTTI_PROGRAMS");
  }
  options.settings.timeout = checked_seconds(given.timeout, options.settings.timeout, "timeout");
  options.setup_timeout = checked_seconds(given.setup_timeout, 0, "set-up timeout");
  if (given.max_staging_bytes != 0) {
    if (given.max_staging_bytes < WindowLayout::kLeastStaging) {
      fail_argument("max_staging_bytes is {}, but must be at least {}.", given.max_staging_bytes,
                    WindowLayout::kLeastStaging);
    }
    options.most_staging_bytes = given.max_staging_bytes;
  }
  if (given.interrupted != nullptr) {
    options.interrupted = [ask = given.interrupted, context = given.interrupted_context] {
      return ask(context) != 0;
    };
  }
  return options;
}

void CommOptions::check_interrupt(int rank) const {
  if (interrupted && interrupted()) {
    throw Error(TUTTI_ERROR_INTERRUPTED, fmt::format("rank {} was interrupted.", rank), rank);
  }
}

std::shared_ptr<Communicator> Communicator::join(const BootstrapConfig& config,
                                                 const CommOptions& options,
                                                 const std::function<void()>& watch) {
  const auto watch_all = [&] {
    if (watch) watch();
    options.check_interrupt(config.rank);
  };
  try {
    return std::make_shared<Communicator>(config, options, watch_all);
  } catch (const Error& error) {
    throw Error(error.status(),
                fmt::format("rank {} of {}: set-up: {}{}", config.rank, config.size, error.what(),
                            name_global_ranks(config.members, config.rank, error.culprit())),
                error.culprit());
  }
}

Communicator::Communicator(const BootstrapConfig& config, CommOptions options,
                           const std::function<void()>& watch)
    : options_(std::move(options)),
      fabric_(config,
              {options_.settings,
               options_.setup_timeout != 0 ? options_.setup_timeout : options_.settings.timeout,
               options_.most_staging_bytes, options_.oversubscribed, watch,
               [this](Rendezvous& all) { prepare(all); }}),
      programs_(rank(), hosts()),
      first_launch_(options_.settings.check ? std::make_unique<FirstLaunch>(fabric_, options_)
                                            : nullptr),
      checker_(rank(), size(), programs_, first_launch_.get()),
      driver_(fabric_, options_.settings, options_.name,
              [this](const Error& error, const Operation& operation) {
                return explain(error, name_of(operation));
              }),
      device_calls_(std::make_shared<DeviceCalls>(*this)) {
  tune(tuning());
  try {
    for (const auto& program : options_.programs) {
      if (programs_.suits(program->spec())) programs_.register_for(program, 0, SIZE_MAX);
    }
  } catch (const Error& error) {
    throw error.within("TUTTI_PROGRAMS");
  }
  fabric_.note_complete();
}

Communicator::~Communicator() {
  if (device_calls_) device_calls_->close();  // while it can still be polled
}

// A rank that failed at these before it met the others would leave them waiting, with no word why.
void Communicator::prepare(Rendezvous& rendezvous) {
  const Settings& settings = options_.settings;
  try {
    if (!options_.tuning)
      options_.tuning = std::make_shared<Tuning>(load_tuning_setting(settings.tuning_file));
    if (settings.threads > 1) pool_ = std::make_unique<CopyPool>(settings.threads);
  } catch (...) {
    rendezvous.gather(Tuning().digest());  // so that the last to arrive hears of it too
    throw;
  }
  agree_on_tuning(rendezvous, tuning(), settings.tuning_file);
}

void Communicator::close() {
  device_calls_->close();
  if (first_launch_) first_launch_->give_up();
  driver_.close();
}

std::vector<Communicator::Pair> Communicator::exchange(Pair mine) {
  std::vector<Pair> all(size());
  Call call =
      check(EvenCall{TUTTI_ALL_GATHER, TUTTI_UINT64, {}, 0, &mine, all.data(), mine.size()});
  run(call);
  return all;
}

std::shared_ptr<Communicator> Communicator::split(int color, int key) {
  // Shifted, so that unsigned order is the keys' order.
  const auto wish = [](int value) { return static_cast<uint64_t>(int64_t{value} - INT32_MIN); };
  const std::vector<Pair> wishes = exchange({wish(color), wish(key)});
  if (color < 0) return nullptr;
  std::vector<int> members;
  for (int other = 0; other < size(); ++other) {
    if (wishes[other][0] == wish(color)) members.push_back(other);
  }
  std::ranges::stable_sort(members, {}, [&](int member) { return wishes[member][1]; });
  return meet_in_subgroup(members, [] {});
}

std::shared_ptr<Communicator> Communicator::subgroup(std::span<const int> ranks) {
  std::vector<bool> listed(size());
  for (const int member : ranks) {
    if (member < 0 || member >= size()) {
      fail_argument("the list holds {}, but ranks lie between 0 and {}.", member, size() - 1);
    }
    if (listed[member]) fail_argument("the list holds rank {} twice.", member);
    listed[member] = true;
  }
  if (!listed[rank()]) fail_argument("rank {} is not in the list. Only members call.", rank());
  SubgroupCheck lists(fabric_, subgroup_calls_, ranks);
  return meet_in_subgroup(ranks, [&] { lists.look(); });
}

std::optional<Error> Communicator::trouble_among(std::span<const int> ranks) const {
  device_calls_->poll();
  if (host_.failed()) return host_.failure();
  const std::vector<Liveness> liveness = fabric_.check_liveness();
  const auto gone = std::ranges::find_if(
      ranks, [&](int member) { return liveness[member] != Liveness::present; });
  if (gone == ranks.end()) return std::nullopt;
  return Error(TUTTI_ERROR_PEER_LOST,
               fmt::format("rank {} of the parent has gone. Look at its output.", *gone), *gone);
}

std::shared_ptr<Communicator> Communicator::meet_in_subgroup(std::span<const int> ranks,
                                                             const std::function<void()>& look) {
  check_alive();
  // Set-up numbers the ranks as the subgroup does, and passes what this throws on to the others.
  std::optional<Error> parents;
  const auto watch = [&] {
    look();
    parents = trouble_among(ranks);
    if (!parents) return;
    const auto place = std::ranges::find(ranks, parents->culprit());
    throw Error(parents->status(), parents->what(),
                place != ranks.end() ? static_cast<int>(place - ranks.begin()) : -1);
  };
  try {
    return make_child(fabric_.config_for_child(ranks, "subgroup"), ranks, forced(),
                      options_.setup_timeout, watch);
  } catch (const Error&) {
    if (!parents) parents = host_.failure();
    if (parents) throw explain(*parents, "subgroup");
    throw;
  }
}

std::shared_ptr<Communicator> Communicator::make_child(const BootstrapConfig& config,
                                                       std::span<const int> ranks,
                                                       Algorithm algorithm, double setup_timeout,
                                                       const std::function<void()>& watch) const {
  CommOptions options = options_;
  options.setup_timeout = setup_timeout;
  options.settings.timeout = driver_.timeout();
  options.settings.algorithm = name_of(algorithm);
  options.oversubscribed = host_.oversubscribed();
  options.ranks_in_process = ranks_in_process();
  std::shared_ptr<Communicator> child = join(config, options, watch);
  child->options_.setup_timeout = options_.setup_timeout;
  child->parent_ranks_.assign(ranks.begin(), ranks.end());
  return child;
}

int Communicator::ranks_in_process() const {
  const auto is_here = [&](int other) { return host_.process(other).is_self(); };
  return std::max<int>(options_.ranks_in_process, std::ranges::count_if(host_.ranks(), is_here));
}

std::vector<void*> Communicator::share(void* mine, size_t bytes) {
  const std::optional<size_t> offset = Arena::mine().pin(mine, bytes);
  if (!offset) {
    refuse({TUTTI_ALL_GATHER}, TUTTI_ALL_GATHER,
           {TUTTI_ERROR_INVALID_ARGUMENT, "only memory from tutti_alloc can be shared."});
  }
  std::vector<void*> addresses;
  for (const auto& [start, length] : exchange({*offset, bytes})) {
    const auto owner = static_cast<int>(addresses.size());
    addresses.push_back(host_.has(owner) ? host_.process(owner).map_arena(start) : nullptr);
  }
  return addresses;
}

std::vector<Call> Communicator::check_batch(std::span<const tutti_call> batch) {
  std::vector<Call> calls;
  calls.reserve(batch.size());
  try {
    for (const tutti_call& given : batch) calls.push_back(checker_.check(given));
  } catch (const Error& error) {
    refuse(kinds_of(batch), batch[calls.size()].kind,
           batch.size() == 1 ? error : error.within(fmt::format("item {}", calls.size())));
  }
  return calls;
}

// The caller hears at once. Whether the peers were refused too shows in its next call.
void Communicator::refuse(const std::vector<tutti_call_kind>& kinds, tutti_call_kind kind,
                          const Error& error) {
  decline(kinds, fmt::format("had its call refused: {}", error.what()), {});
  throw explain(error, name_of(kind));
}

std::shared_ptr<Request> Communicator::decline(const std::vector<tutti_call_kind>& kinds,
                                               const std::string& reason,
                                               std::optional<SequenceSlot> sequence_slot) {
  std::vector<Operation> refusals;
  for (const tutti_call_kind kind : kinds) {
    Operation refusal{.call = Call(kind), .role = Operation::Role::refusal, .refusal = reason};
    if (!refusal.call.is_unordered()) refusals.push_back(std::move(refusal));
  }
  std::shared_ptr<Request> request = issue(std::move(refusals), sequence_slot);
  driver_.leave(true);
  return request;
}

std::shared_ptr<Request> Communicator::check_consistency(const Digest& digest,
                                                         const std::string& reason,
                                                         SequenceSlot sequence_slot) {
  std::vector<Operation> checks;
  checks.push_back(
      {.call = Call(TUTTI_BARRIER), .role = Operation::Role::refusal, .refusal = reason});
  checks.front().call.digest = digest.value();
  std::shared_ptr<Request> request = issue(std::move(checks), sequence_slot);
  driver_.leave(true);
  return request;
}

void Communicator::await(SequenceSlot sequence_slot) {
  if (driver_.try_pass(sequence_slot)) return;
  std::vector<Operation> nothing;
  nothing.push_back({.call = Call(TUTTI_BARRIER), .role = Operation::Role::pass});
  wait(*issue(std::move(nothing), sequence_slot));
}

void Communicator::pass(SequenceSlot sequence_slot) {
  std::vector<Operation> nothing;
  nothing.push_back({.call = Call(TUTTI_BARRIER), .role = Operation::Role::pass});
  issue(std::move(nothing), SequenceSlot{sequence_slot.position, sequence_slot.forced});
  driver_.leave(true);
}

std::shared_ptr<Request> Communicator::issue(std::vector<Operation> operations,
                                             std::optional<SequenceSlot> sequence_slot) {
  auto request = std::make_shared<Request>();
  request->operations = std::move(operations);
  if (first_launch_) check_kernels(*request);
  Operation* last = nullptr;
  for (Operation& operation : request->operations) {
    if (operation.call.is_unordered()) continue;
    if (!sequence_slot) sequence_slot = take_sequence_slot();
    operation.sequence_slot = {sequence_slot->position, sequence_slot->forced, false};
    last = &operation;
  }
  if (last != nullptr && sequence_slot) last->sequence_slot = *sequence_slot;
  driver_.issue(request);
  return request;
}

// A faulty kernel refuses its whole batch, whose collectives still take their turn to say so.
void Communicator::check_kernels(Request& request) {
  try {
    for (const Operation& operation : request.operations) {
      if (operation.call.kind != TUTTI_KERNEL) continue;
      first_launch_->check_kernel(operation.call, driver_.timeout());
    }
  } catch (const Error& error) {
    request.error = explain(error, name_of(TUTTI_KERNEL));
    std::erase_if(request.operations, [](const Operation& o) { return o.call.is_unordered(); });
    for (Operation& operation : request.operations) {
      operation = {.call = Call(operation.call.kind),
                   .role = Operation::Role::refusal,
                   .refusal = fmt::format("had its call refused: {}", error.what())};
    }
  }
}

void Communicator::queue_and_wait(Call& message) {
  std::vector<Operation> one;
  one.push_back({.call = std::move(message)});
  wait(*issue(std::move(one), {}));
}

void Communicator::run(std::vector<Call> batch, std::optional<SequenceSlot> sequence_slot) {
  if (batch.size() == 1 && !batch[0].is_unordered())
    return run(batch[0], sequence_slot ? &*sequence_slot : nullptr);
  const auto is_message = [](const Call& call) {
    return call.kind == TUTTI_SEND || call.kind == TUTTI_RECV;
  };
  if (std::ranges::all_of(batch, is_message)) {
    driver_.try_messages(batch);
    if (batch.empty()) return;
  }
  wait(*issue(operations_of(std::move(batch)), sequence_slot));
}

std::shared_ptr<Request> Communicator::start(std::vector<Call> batch,
                                             std::optional<SequenceSlot> sequence_slot) {
  size_t bytes = 0;
  for (const Call& call : batch) {
    // Other ranks' blocks may make an uneven call long, and a user's program may do anything.
    bytes += call.collective().uneven || call.program != nullptr ? kTryFirstBytes + 1
                                                                 : call.launch.bytes;
  }
  std::shared_ptr<Request> request = issue(operations_of(std::move(batch)), sequence_slot);
  driver_.leave(bytes <= kTryFirstBytes);
  return request;
}

std::shared_ptr<Request> Communicator::start_access(Operation operation, bool is_awaited) {
  std::vector<Operation> one;
  one.push_back(std::move(operation));
  std::shared_ptr<Request> request = issue(std::move(one), {});
  if (!is_awaited) driver_.leave(true);
  return request;
}

bool Communicator::wait(Request& request, double seconds) {
  const auto is_done = [&] { return request.done.load(std::memory_order_acquire); };
  if (!is_done()) {
    Deadline deadline(seconds);
    double left = seconds;
    const auto each_tick = [this, &deadline] {
      deadline.seconds_left();  // only a gap between its looks is taken for a suspension
      if (options_.interrupted && !host_.failed() && options_.interrupted()) {
        abort(TUTTI_ERROR_INTERRUPTED, "was interrupted.");
      }
    };
    // The driver goes by the wall clock, so after a suspension it returns with time to spare.
    while (left > 0 && !is_done()) {
      driver_.wait(request, after(left), each_tick);
      left = deadline.seconds_left();
    }
    if (!is_done()) return false;
  }
  if (request.error) throw Error(*request.error);
  return true;
}

void Communicator::abort(tutti_status status, std::string_view reason) {
  fabric_.fail({status, fmt::format("rank {} {}", rank(), reason), rank()});
  device_calls_->poll();
}

void Communicator::check_alive() const {
  device_calls_->poll();
  if (const std::optional<Error> failure = host_.failure()) throw explain(*failure, "a call");
}

Error Communicator::explain(const Error& error, const std::string& call) const {
  std::string text = fmt::format("rank {} of {}: {}", rank(), size(), call);
  if (!options_.name.empty()) text += fmt::format(" on \"{}\"", options_.name);
  text +=
      fmt::format(": {}{}{}", error.what(), fabric_.peer_table().name_global_ranks(error.culprit()),
                  quote_calls_behind(error, fabric_));
  return {error.status(), text, error.culprit()};
}

}  // namespace tutti
