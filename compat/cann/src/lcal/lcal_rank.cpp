#include "lcal/lcal_rank.hpp"

#include <algorithm>
#include <cstring>
#include <set>

using namespace Lcal;

namespace tutti::cann {
namespace {

constexpr size_t kPeerBytes = IPC_DATA_OFFSET + IPC_BUFF_MAX_SIZE;
constexpr uint32_t kDumpMarker = 0x74757474;  // "tutt"

// A rank that destroys its communicator first must not take its buffer from peers that still use
// it. So a count of its users follows the buffer, and the owner frees it once that is zero.
std::atomic_ref<uint64_t> users_of(GM_ADDR buffer) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(buffer + kPeerBytes));
}

struct RetiredBuffers {
  std::mutex mutex;
  std::vector<GM_ADDR> buffers;
};

void retire(GM_ADDR own) {
  RetiredBuffers& retired = per_process<RetiredBuffers>();
  const std::lock_guard lock(retired.mutex);
  retired.buffers.push_back(own);
  std::erase_if(retired.buffers, [](GM_ADDR buffer) {
    return users_of(buffer) == 0 && tutti_free(buffer) == TUTTI_OK;
  });
}

Owned<void, tutti_free> allocate(size_t bytes) {
  void* memory = nullptr;
  check(tutti_alloc(bytes, &memory));
  return Owned<void, tutti_free>(memory);
}

bool deterministic() {
  const std::string wish = environment("LCCL_DETERMINISTIC");
  if (wish.empty()) return setting("TUTTI_DETERMINISTIC") != 0;
  if (wish == "1" || wish == "true") return true;
  if (wish == "0" || wish == "false") return false;
  fail_argument("LCCL_DETERMINISTIC is \"{}\". Set it to 0 or 1.", wish);
}

/// What tells a subgroup from the job's others.
std::string members_of(const LcalRank::Request& request) {
  if (!request.members) return {};
  const std::set<int> distinct(request.members->begin(), request.members->end());
  if (std::ssize(*request.members) != request.size || std::ssize(distinct) != request.size ||
      distinct.empty() || *distinct.begin() < 0) {
    fail_argument("globalRanks is {}, but must list {} distinct ranks, none of them negative.",
                  *request.members, request.size);
  }
  return fmt::format(" of {}", *request.members);
}

bool network_is_ucx() {
  const std::string forced = environment("TUTTI_TRANSPORT");
  return forced == "ucx" || (forced != "tcp" && environment("TUTTI_NETWORK") == "ucx");
}

struct Collective {
  LcalType type;
  const char* name;
  uintptr_t function;
};

Collective collective_of(tutti_call_kind kind) {
  const auto address = [](auto* function) { return reinterpret_cast<uintptr_t>(function); };
  switch (kind) {
    case TUTTI_ALL_REDUCE:
      return {LcalType::ALL_REDUCE, "AllReduce", address(tutti_all_reduce)};
    case TUTTI_REDUCE_SCATTER:
      return {LcalType::REDUCE_SCATTER, "ReduceScatter", address(tutti_reduce_scatter)};
    case TUTTI_ALL_GATHER:
      return {LcalType::ALL_GATHER, "AllGather", address(tutti_all_gather)};
    case TUTTI_BROADCAST:
      return {LcalType::BROADCAST, "Broadcast", address(tutti_broadcast)};
    case TUTTI_ALL_TO_ALL:
      return {LcalType::ALL2ALL, "All2All", address(tutti_all_to_all)};
    case TUTTI_ALL_TO_ALL_MATRIX:
      return {LcalType::ALL2ALL_V_C, "All2AllVC", address(tutti_all_to_all_matrix)};
    default:
      return {LcalType{}, "other", address(tutti_submit)};
  }
}

uint32_t log_id_of(tutti_trace_type type) {
  return type == TUTTI_TRACE_BEGIN ? OVERALL : type == TUTTI_TRACE_AGREED ? INIT : PROCESS;
}

}  // namespace

int lcal_code(const Failure& failure) {
  if (failure.code == LCAL_ERROR_NOT_INITIALIZED) return failure.code;
  switch (failure.status) {
    case TUTTI_ERROR_INVALID_ARGUMENT:
    case TUTTI_ERROR_UNSUPPORTED:
    case TUTTI_ERROR_MISMATCH:
      return LCAL_ERROR_PARA_CHECK_FAIL;
    case TUTTI_ERROR_TIMEOUT:
      return LCAL_ERROR_TIMEOUT;
    case TUTTI_ERROR_RESOURCES:
      return LCAL_ERROR_OUT_OF_MEMORY;
    default:
      return LCAL_ERROR_INTERNAL;
  }
}

void check_lcal_domain(int domain) {
  if (domain >= 0 && domain <= 65535) return;
  fail_argument("commDomain is {}, but must lie between 0 and 65535.", domain);
}

void LcalRank::join(const std::string* uid) {
  if (communicator_) return;
  check_lcal_domain(request_.domain);
  if (request_.size > LCAL_MAX_RANK_SIZE) {
    fail_argument("rankSize is {}, but CommArgs has room for {} ranks.", request_.size,
                  LCAL_MAX_RANK_SIZE);
  }
  const std::string members = members_of(request_);
  const CommOptions options{.name = fmt::format("lcal_{}", request_.domain),
                            .staging_bytes = staging_bytes_of(request_.megabytes, "bufferSize"),
                            .local_size = uid != nullptr ? request_.size : 0};
  const uint32_t flags = deterministic() ? ExtraFlag::DETERMINISTIC : 0;
  Owned<void, tutti_free> own = allocate(kPeerBytes + sizeof(uint64_t));

  tutti_unique_id id{};
  static_assert(sizeof id == sizeof(LcalUniqueId));
  if (request_.id) {
    std::memcpy(&id, request_.id->internal, sizeof id);
  } else {
    id = uid != nullptr ? id_in_process(options.name + members + '\n' + *uid)
                        : id_in_job(options.name + members);
  }
  auto joined = std::make_unique<Communicator>(id, request_.rank, request_.size, options);
  if (tutti_comm_is_traced(joined->native()) != 0) dump_ = allocate(LCCL_DUMP_UINT_SIZE);
  users_of(static_cast<GM_ADDR>(own.get())) = joined->local_size();
  std::vector<void*> peers(request_.size);
  check(tutti_comm_share(joined->native(), own.get(), kPeerBytes + sizeof(uint64_t), peers.data()));
  check(tutti_comm_totals(joined->native(), &setup_calls_, &setup_bytes_));

  tutti_quant_state* state = nullptr;
  check(tutti_quant_state_create(&state));
  delayed_scales_.reset(state);
  communicator_ = std::move(joined);
  args_.rank = request_.rank;
  args_.rankSize = request_.size;
  args_.localRank = communicator_->local_ranks_below(request_.rank);
  args_.localRankSize = communicator_->local_size();
  if (args_.localRankSize < args_.rankSize && network_is_ucx()) {
    args_.extraFlag |= ExtraFlag::RDMA;
  }
  args_.extraFlag |= flags;
  peers[request_.rank] = own.release();
  for (void* peer : peers) buffers_.push_back(static_cast<GM_ADDR>(peer));
  std::ranges::copy(buffers_, args_.peerMems);
  args_.dumpAddr = static_cast<GM_ADDR>(dump_.get());
  write_dump({});
  for (GM_ADDR buffer : buffers_) {
    if (buffer != nullptr) lent_.push_back(lend_block(buffer, kPeerBytes));
  }
  if (dump_) lent_.push_back(lend_block(dump_.get(), LCCL_DUMP_UINT_SIZE));
  lent_.push_back(lend_block(&args_, sizeof args_));
}

LcalRank::~LcalRank() {
  lent_.clear();  // first, since the addresses may then go to others
  if (buffers_.empty() || generation_ != fork_generation()) return;
  for (GM_ADDR buffer : buffers_) {
    if (buffer != nullptr) --users_of(buffer);
  }
  lcal([&] { retire(buffers_[request_.rank]); });
}

const Communicator& LcalRank::communicator() const {
  if (communicator_) return *communicator_;
  fail_with(LCAL_ERROR_NOT_INITIALIZED,
            "the LcalComm is not initialised. Call Init or InitThread.");
}

std::vector<tutti_call_record> LcalRank::last_calls(uint64_t& total) const {
  std::vector<tutti_call_record> calls(TUTTI_HISTORY_LENGTH);
  size_t count = calls.size();
  check(tutti_comm_history(communicator().native(), calls.data(), &count, &total));
  total -= setup_calls_;
  calls.resize(count);
  if (count > total) calls.erase(calls.begin(), calls.end() - static_cast<ptrdiff_t>(total));
  return calls;
}

void LcalRank::refresh() {
  const std::lock_guard lock(mutex_);
  uint64_t total = 0;
  const std::vector<tutti_call_record> calls = last_calls(total);
  if (calls.empty()) return;
  const tutti_call_record& last = calls.back();
  std::fill_n(args_.magics, request_.size, static_cast<int32_t>(total));
  args_.dfx[0] = static_cast<int64_t>(total);
  args_.dfx[1] = static_cast<int64_t>(collective_of(last.kind).type);
  args_.dfx[2] = static_cast<int64_t>(last.count);
  args_.dfx[3] = static_cast<int64_t>(tutti_dtype_size(last.dtype));
  args_.dfx[4] = static_cast<int64_t>(last.start_ns);
  uint64_t bytes = 0;
  check(tutti_comm_totals(communicator().native(), nullptr, &bytes));
  args_.dfx[5] = static_cast<int64_t>(bytes - setup_bytes_);
  if (dump_) write_dump(phases_since(calls.front().sequence));
}

std::vector<tutti_trace_event> LcalRank::phases_since(uint64_t sequence) const {
  std::vector<tutti_trace_event> events(3 * TUTTI_HISTORY_LENGTH);
  size_t count = events.size();
  check(tutti_comm_trace(communicator().native(),
                         TUTTI_TRACE_BEGIN | TUTTI_TRACE_AGREED | TUTTI_TRACE_END, events.data(),
                         &count));
  events.resize(count);
  std::erase_if(events, [&](const tutti_trace_event& event) { return event.number < sequence; });
  return events;
}

void LcalRank::write_dump(std::span<const tutti_trace_event> phases) {
  if (!dump_) return;
  auto* head = static_cast<LcclDumpBlockInfo*>(dump_.get());
  auto* next = reinterpret_cast<LcclDumpLogInfo*>(head + 1);
  for (const tutti_trace_event& event : phases) {
    const Collective collective = collective_of(event.kind);
    *next++ = {.logId = log_id_of(event.type),
               .syscyc = event.time_ns,
               .curPc = collective.function,
               .operationType = static_cast<uint32_t>(collective.type)};
  }
  const auto used = static_cast<uint32_t>((1 + phases.size()) * sizeof(LcclDumpUnion));
  *head = {.len = LCCL_DUMP_UINT_SIZE - used,
           .blockNum = 1,
           .dumpOffset = used,
           .magic = kDumpMarker,
           .dumpAddr = reinterpret_cast<uintptr_t>(next)};
}

std::string LcalRank::describe() {
  std::string text =
      fmt::format("rank {} of {}, domain {}: ", request_.rank, request_.size, request_.domain);
  if (!communicator_) return text + "not initialised\n";
  uint64_t total = 0;
  const std::vector<tutti_call_record> calls = last_calls(total);
  const bool failed = tutti_comm_status(communicator_->native()) != TUTTI_OK;
  text += fmt::format("{} calls; {}\n", total, failed ? tutti_last_error() : "healthy");
  uint64_t number = total - calls.size();
  for (const tutti_call_record& call : calls) {
    text += fmt::format("  #{} {}, count {}, {}\n", ++number, collective_of(call.kind).name,
                        call.count, *call.algorithm != '\0' ? call.algorithm : "refused");
  }
  return text;
}

}  // namespace tutti::cann
