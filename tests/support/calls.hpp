// Short ways to make calls and to judge their statuses.
#pragma once

#include <gtest/gtest.h>
#include <tutti/tutti.h>

#include <cstdint>
#include <string>
#include <vector>

#define EXPECT_OK(call) EXPECT_TRUE(::tutti::test::succeeded(call))
#define ASSERT_OK(call) ASSERT_TRUE(::tutti::test::succeeded(call))
/// EXPECT_ERROR(call, status[, {phrases of the message}[, the rank that it blames]])
#define EXPECT_ERROR(...) EXPECT_TRUE(::tutti::test::failed_with(__VA_ARGS__))

namespace tutti::test {

inline constexpr int kAnyRank = -2;

::testing::AssertionResult succeeded(tutti_status status);
::testing::AssertionResult failed_with(tutti_status status, tutti_status expected,
                                       const std::vector<std::string>& phrases = {},
                                       int blamed = kAnyRank);

using Ints = std::vector<int32_t>;

/// first, first + 1, ...
Ints ascending(size_t count, int32_t first);

// These calls point into their vectors.
tutti_call sum_call(Ints& data);
tutti_call send_call(const Ints& data, int peer, int tag);
tutti_call recv_call(Ints& data, int peer, int tag, tutti_envelope* envelope = nullptr);
tutti_call barrier_call();

tutti_status submit(tutti_comm* comm, const tutti_call& call);
/// Fails the test, and returns null, if the call is refused.
tutti_request* start(tutti_comm* comm, const tutti_call& call);
/// Waits for the request and frees it.
tutti_status finish(tutti_request* request);

/// Every rank's `value`, by a collective that must succeed.
Ints gather_all(tutti_comm* comm, int32_t value);
/// A collective that shows the communicator to be in working order.
void expect_usable(tutti_comm* comm);

std::vector<tutti_call_record> history(tutti_comm* comm);

}  // namespace tutti::test
