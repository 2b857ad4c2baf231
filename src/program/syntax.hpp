// How instructions are spelled in a file. The writer and the reader both follow this table.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "program/program.hpp"

namespace tutti::program::syntax {

inline constexpr std::string_view kMagic = "tutti_program";
/// Raise it when a file may hold something that earlier readers do not know.
inline constexpr uint64_t kVersion = 4;

/// A file has the oldest version that can hold it, so that older readers load what they can run.
inline uint64_t version_for(const Spec& spec) {
  if (is_routed(spec.kind)) return 4;
  return spec.hosts.empty() ? 1 : 2;
}
inline uint64_t version_for(const Part& part) {
  if (!part.names.empty() || std::ranges::any_of(part.code, is_conversion)) return 4;
  return std::ranges::any_of(part.code, has_precision) ? 3 : 1;
}

inline constexpr std::array<std::string_view, kSpaceCount> kSpaceNames = {
    "input", "output", "packet", "stage", "board", "scratch", "flags", "memory"};
inline constexpr std::array<std::string_view, kTableCount + 1> kTableNames = {
    "send_bytes", "send_offset", "recv_bytes", "recv_offset", "peer_send_offset", "moves"};
inline constexpr std::array<std::string_view, kPrecisionCount> kPrecisionNames = {"element", "host",
                                                                                  "node"};
inline constexpr std::array<std::string_view, kFirstKernelArgument> kArgumentNames = {
    "bytes", "root", "slot_bytes"};

enum class Field : uint8_t {
  none,
  literal,
  set_a,  ///< a register that is written
  set_c,
  b,  ///< a register or a number
  c,
  zero_c,  ///< not spelled: c is the constant 0
  label,
  message,
  table,
  counter,
  place,
  outputs,  ///< places, with commas between
  inputs,
  precision,
  partial,     ///< a place, and then "as PRECISION" or nothing
  partials,    ///< with commas between
  arithmetic,  ///< "as DTYPE OP", or nothing
  wide_type,
  narrow_type,
  sender,    ///< "from RANK", or nothing
  external,  ///< "external", or nothing
};

struct Item {
  constexpr Item(Field kind = Field::none) : field(kind) {}
  constexpr Item(const char* text) : field(Field::literal), literal(text) {}

  Field field;
  std::string_view literal;
};

struct Form {
  std::string_view mnemonic;
  Opcode opcode;
  std::array<Item, 11> items;
  uint8_t selector = 0;  ///< bits that the mnemonic implies
};

/// Of an opcode's forms, the writer takes the first that fits.
inline constexpr auto kForms = [] {
  using enum Field;
  constexpr std::array<Item, 11> binary = {set_a, "<-", b, ",", c};
  constexpr std::array<Item, 11> branch = {b, ",", c, "goto", label};
  constexpr std::array<Item, 11> combine = {partial, "<-", partials, "length", c};
  constexpr std::array<Item, 11> convert = {place,       "as",    wide_type, "<-",     place, "as",
                                            narrow_type, "count", c,         "weight", b};
  // clang-format off
  return std::to_array<Form>({
      {"set",           Opcode::add,               {set_a, "<-", b, zero_c}},
      {"add",           Opcode::add,               binary},
      {"subtract",      Opcode::subtract,          binary},
      {"multiply",      Opcode::multiply,          binary},
      {"divide",        Opcode::divide,            binary},
      {"remainder",     Opcode::remainder,         binary},
      {"and",           Opcode::bit_and,           binary},
      {"or",            Opcode::bit_or,            binary},
      {"xor",           Opcode::bit_xor,           binary},
      {"shift_left",    Opcode::shift_left,        binary},
      {"shift_right",   Opcode::shift_right,       binary},
      {"min",           Opcode::min,               binary},
      {"max",           Opcode::max,               binary},
      {"growth",        Opcode::lookup,            {set_a, "<-", precision}, kGrowth},
      {"lookup",        Opcode::lookup,            {set_a, "<-", table, "of", b}},
      {"if_equal",      Opcode::branch_equal,      branch},
      {"if_not_equal",  Opcode::branch_not_equal,  branch},
      {"if_less",       Opcode::branch_less,       branch},
      {"if_at_most",    Opcode::branch_less_equal, branch},
      {"goto",          Opcode::jump,              {label}},
      {"fork",          Opcode::fork,              {"until", label}},
      {"end_lane",      Opcode::end_lane,          {}},
      {"fail",          Opcode::fault,             {message}, kFatal},
      {"fail_check",    Opcode::fault,             {message}},
      {"copy",          Opcode::copy,              {place, "<-", place, "length", c}},
      {"combine_tree",  Opcode::reduce,            combine, kCombines | kByTree},
      {"combine",       Opcode::reduce,            combine, kCombines},
      {"reduce",        Opcode::reduce,            {outputs, "<-", inputs, "length", c, arithmetic}},
      {"accumulate",    Opcode::accumulate,        {place, "<-", place, "length", c, arithmetic}},
      {"convert_add",   Opcode::widen,             convert, kConverts | kAdds},
      {"convert",       Opcode::widen,             convert, kConverts},
      {"widen",         Opcode::widen,             {place, "as", wide_type, "<-", place, "as", narrow_type, "count", c}},
      {"load",          Opcode::load,              {set_c, "<-", place}},
      {"store",         Opcode::store,             {place, "<-", c}},
      {"on_completion", Opcode::set_bits,          {place, "mask", c, external}, kCompletes},
      {"set_bits",      Opcode::set_bits,          {place, "mask", c, external}},
      {"signal",        Opcode::signal,            {"counter", counter}},
      {"wait",          Opcode::wait,              {"rank", b, "counter", counter, "reaches", c}},
      {"wait_all",      Opcode::wait_all,          {"counter", counter, "reaches", c}},
      {"wait_bits",     Opcode::wait_bits,         {place, "mask", c, sender, external}},
      {"join",          Opcode::join,              {}},
      {"send",          Opcode::send,              {"rank", b, "<-", place, "length", c}},
      {"receive",       Opcode::receive,           {place, "<-", "rank", b, "length", c}},
      {"flush",         Opcode::flush,             {"lag", c}},
      {"agree",         Opcode::agree,             {}},
      {"halt",          Opcode::halt,              {}},
  });
  // clang-format on
}();

/// A word is a name or a number.
constexpr bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '.';
}

}  // namespace tutti::program::syntax
