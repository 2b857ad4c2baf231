#include "transport/net/report.hpp"

#include <algorithm>

#include "base/packing.hpp"

namespace tutti {
namespace {

using ReportedCalls = std::array<CallWords, kMostNotableCalls>;  // zeros after the last

}  // namespace

std::string Report::encode() const {
  ReportedCalls calls{};
  std::ranges::copy(last_calls, calls.begin());
  return pack(finished) + pack(calls) + pack(call_header) + pack(attending ? 'y' : 'n') + refusal;
}

std::optional<Report> Report::decode(std::string_view bytes) {
  const auto finished = unpack<uint64_t>(bytes);
  const auto calls = unpack<ReportedCalls>(bytes);
  const auto call_header = unpack<CallHeader>(bytes);
  const auto attending = unpack<char>(bytes);
  if (!finished || !calls || !call_header || !attending || bytes.size() > kMostRefusal) {
    return std::nullopt;
  }
  return Report{*finished,
                {calls->begin(), std::ranges::find(*calls, CallWords{})},
                *call_header,
                *attending == 'y',
                std::string(bytes)};
}

}  // namespace tutti
