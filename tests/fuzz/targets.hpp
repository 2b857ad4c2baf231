// The fuzz targets: each gives any bytes to one parser, and checks what comes of them. libFuzzer
// and the test that replays the inputs in this folder both go through these.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tutti::fuzz {

// Each says whether the parser took the input, and throws if it misbehaved.

bool program_file(std::string_view input);
bool launch_list(std::string_view input);
bool args_format(std::string_view input);
bool rank_table(std::string_view input);
bool tuning_table(std::string_view input);
bool trace_file(std::string_view input);
bool inspected_segment(std::string_view input);
bool unique_id(std::string_view input);
bool short_texts(std::string_view input);
bool environment_lines(std::string_view input);

bool connection_frames(std::string_view input);
bool link_frames(std::string_view input);
bool channel_requests(std::string_view input);
bool channel_answers(std::string_view input);
bool control_plane_news(std::string_view input);
bool stamped_transfers(std::string_view input);
bool message_ring(std::string_view input);

bool handshake_bytes(std::string_view input);
bool tls_records(std::string_view input);
bool setup_line(std::string_view input);
bool admission_message(std::string_view input);

struct Target {
  std::string_view name;  ///< and of its folder under inputs/
  bool (*run)(std::string_view input);
};

inline constexpr auto kTargets = std::to_array<Target>({
    {"program", program_file},
    {"launch_list", launch_list},
    {"args_format", args_format},
    {"rank_table", rank_table},
    {"tuning", tuning_table},
    {"trace", trace_file},
    {"segment", inspected_segment},
    {"unique_id", unique_id},
    {"short_texts", short_texts},
    {"environment", environment_lines},
    {"connection", connection_frames},
    {"link", link_frames},
    {"channel_requests", channel_requests},
    {"channel_answers", channel_answers},
    {"control_plane", control_plane_news},
    {"transfers", stamped_transfers},
    {"messages", message_ring},
    {"handshake", handshake_bytes},
    {"tls", tls_records},
    {"setup_line", setup_line},
    {"admission", admission_message},
});

inline void require(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(std::string("it is not true that ") + claim);
}

/// Takes a byte off the front, for a choice of the target's own. 0 if there is none.
inline uint8_t take_byte(std::string_view& input) {
  if (input.empty()) return 0;
  const auto byte = static_cast<uint8_t>(input.front());
  input.remove_prefix(1);
  return byte;
}

}  // namespace tutti::fuzz
