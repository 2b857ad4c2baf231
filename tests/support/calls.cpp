#include "support/calls.hpp"

#include <numeric>

namespace tutti::test {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

AssertionResult succeeded(tutti_status status) {
  if (status == TUTTI_OK) return AssertionSuccess();
  return AssertionFailure() << tutti_status_name(status) << ": " << tutti_last_error();
}

AssertionResult failed_with(tutti_status status, tutti_status expected,
                            const std::vector<std::string>& phrases, int blamed) {
  if (status == TUTTI_OK) return AssertionFailure() << "the call succeeded";
  if (status != expected) return succeeded(status);
  const std::string message = tutti_last_error();
  if (message.empty()) return AssertionFailure() << "there is no message";
  for (const std::string& phrase : phrases) {
    if (message.find(phrase) == std::string::npos) {
      return AssertionFailure() << '"' << phrase << "\" is not in: " << message;
    }
  }
  if (blamed != kAnyRank && blamed != tutti_last_error_rank()) {
    return AssertionFailure() << "rank " << tutti_last_error_rank() << " is blamed: " << message;
  }
  return AssertionSuccess();
}

Ints ascending(size_t count, int32_t first) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

tutti_call sum_call(Ints& data) {
  return {.struct_size = sizeof(tutti_call),
          .kind = TUTTI_ALL_REDUCE,
          .dtype = TUTTI_INT32,
          .op = TUTTI_SUM,
          .in = data.data(),
          .out = data.data(),
          .count = data.size()};
}

tutti_call send_call(const Ints& data, int peer, int tag) {
  return {.struct_size = sizeof(tutti_call),
          .kind = TUTTI_SEND,
          .dtype = TUTTI_INT32,
          .in = data.data(),
          .count = data.size(),
          .peer = peer,
          .tag = tag};
}

tutti_call recv_call(Ints& data, int peer, int tag, tutti_envelope* envelope) {
  return {.struct_size = sizeof(tutti_call),
          .kind = TUTTI_RECV,
          .dtype = TUTTI_INT32,
          .out = data.data(),
          .count = data.size(),
          .peer = peer,
          .tag = tag,
          .envelope = envelope};
}

tutti_call barrier_call() { return {.struct_size = sizeof(tutti_call), .kind = TUTTI_BARRIER}; }

tutti_status submit(tutti_comm* comm, const tutti_call& call) {
  return tutti_submit(comm, &call, 1, nullptr);
}

tutti_request* start(tutti_comm* comm, const tutti_call& call) {
  tutti_request* request = nullptr;
  EXPECT_OK(tutti_start(comm, &call, 1, &request));
  return request;
}

tutti_status finish(tutti_request* request) {
  const tutti_status status = tutti_request_wait(request);
  EXPECT_OK(tutti_request_free(request));
  return status;
}

Ints gather_all(tutti_comm* comm, int32_t value) {
  Ints values(tutti_comm_size(comm), -1);
  EXPECT_OK(tutti_all_gather(comm, &value, values.data(), 1, TUTTI_INT32, nullptr));
  return values;
}

void expect_usable(tutti_comm* comm) {
  EXPECT_EQ(gather_all(comm, tutti_comm_rank(comm)), ascending(tutti_comm_size(comm), 0));
}

std::vector<tutti_call_record> history(tutti_comm* comm) {
  std::vector<tutti_call_record> records(TUTTI_HISTORY_LENGTH + 1);
  size_t count = records.size();
  EXPECT_OK(tutti_comm_history(comm, records.data(), &count, nullptr));
  records.resize(count);
  return records;
}

}  // namespace tutti::test
