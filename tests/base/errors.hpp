#pragma once

#include <gmock/gmock.h>

#include "base/error.hpp"

namespace tutti::test {

/// Matches a function that throws an Error of `status` whose message holds `phrase`.
inline auto FailsWith(tutti_status status, const std::string& phrase) {
  using ::testing::Property;
  return ::testing::Throws<Error>(::testing::AllOf(
      Property(&Error::status, status), Property(&Error::what, ::testing::HasSubstr(phrase))));
}

}  // namespace tutti::test
