// The bytes of launch descriptions, and the text of argument formats.
#include <cstring>

#include "launches.hpp"

namespace tutti::test {
namespace {

constexpr size_t kVersionAt = 8;
constexpr size_t kLengthAt = 12;

void set_word(std::string& bytes, size_t at, uint32_t word) {
  for (size_t i = 0; i < 4; ++i) bytes[at + i] = static_cast<char>(word >> (8 * i));
}

// Mends the length and the checksum, so that the damage reaches the fields' reader.
std::string resealed(std::string bytes) {
  set_word(bytes, kLengthAt, bytes.size());
  uint32_t crc = ~0U;
  for (size_t i = 0; i + 4 < bytes.size(); ++i) {
    crc ^= static_cast<uint8_t>(bytes[i]);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1) * 0xedb88320;
  }
  set_word(bytes, bytes.size() - 4, ~crc);
  return bytes;
}

tutti_status create(const Launches& launches) {
  tutti_launch_list* list = nullptr;
  const tutti_status status = tutti_launch_list_create(launches.data(), launches.size(), &list);
  EXPECT_EQ(list == nullptr, status != TUTTI_OK);
  tutti_launch_list_destroy(list);
  return status;
}

TEST(LaunchBytes, OfVersionOneAreRead) {
  List list;
  ASSERT_OK(parse(sample(), list));
  ASSERT_EQ(tutti_launch_list_size(list.get()), 5);
  EXPECT_EQ(tutti_launch_list_at(list.get(), 5), nullptr);
  const auto at = [&](size_t i) { return *tutti_launch_list_at(list.get(), i); };

  EXPECT_EQ(at(0).kind, TUTTI_LAUNCH_WAIT);
  EXPECT_EQ(at(0).stream, 7);
  ASSERT_EQ(at(0).group_count, 1);
  EXPECT_STREQ(at(0).groups[0], "group");
  EXPECT_EQ(at(1).kind, TUTTI_LAUNCH_SERVER);
  EXPECT_STREQ(at(1).args_format, "{#3601}{hi.hcom0*}{i0*}{t}");
  EXPECT_STREQ(at(1).library, "libccl_kernel.so");
  EXPECT_STREQ(at(1).symbol, "RunAicpuKfcSrvLaunch");
  EXPECT_EQ(at(2).kind, TUTTI_LAUNCH_RECORD);
  EXPECT_EQ(at(3).kind, TUTTI_LAUNCH_COMPUTE);
  EXPECT_EQ(at(3).block_dim, 2);
  EXPECT_EQ(at(4).kind, TUTTI_LAUNCH_FUSION);
  ASSERT_EQ(at(4).part_count, 2);
  const tutti_launch* parts = at(4).parts;
  EXPECT_EQ(parts[0].kind, TUTTI_LAUNCH_PROGRAM);
  EXPECT_NE(parts[0].program, nullptr);
  EXPECT_STREQ(parts[0].args_format, nullptr);
  EXPECT_STREQ(parts[1].args_format, "");
  EXPECT_STREQ(parts[1].library, nullptr);
  EXPECT_STREQ(parts[1].symbol, "spread");

  List again;
  ASSERT_OK(parse(bytes_of(list), again));
  EXPECT_EQ(bytes_of(again), bytes_of(list_of({at(0), at(1), at(2), at(3), at(4)})));
}

TEST(LaunchBytes, AreRefusedWhenCutAtAnyLength) {
  const std::string whole = sample();
  List list;
  for (size_t length = 0; length < whole.size(); ++length) {
    ASSERT_TRUE(failed_with(parse(whole.substr(0, length), list), kBad, {"cut short"})) << length;
    if (length < kLengthAt + 8) continue;
    ASSERT_NE(parse(resealed(whole.substr(0, length)), list), TUTTI_OK) << length;
  }
  EXPECT_ERROR(parse(whole + "ab", list), kBad, {"2 bytes follow"});
  EXPECT_ERROR(parse(resealed(whole + "ab"), list), kBad, {"follow the last task"});
}

TEST(LaunchBytes, AreRefusedWhenAnyBitIsFlipped) {
  std::string bytes = sample();
  List list;
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    bytes[bit / 8] ^= static_cast<char>(1 << bit % 8);
    ASSERT_NE(parse(bytes, list), TUTTI_OK) << bit;
    bytes[bit / 8] ^= static_cast<char>(1 << bit % 8);
  }
}

TEST(LaunchBytes, WithDamageUnderARightChecksumAreRefusedOrSound) {
  const std::string whole = sample();
  size_t accepted = 0;
  size_t refused = 0;
  for (size_t at = kLengthAt + 4; at < whole.size() - 4; ++at) {
    for (const int flip : {0x01, 0x04, 0x80, 0xff}) {
      std::string bytes = whole;
      bytes[at] ^= static_cast<char>(flip);
      List list, again;
      const tutti_status status = parse(resealed(bytes), list);
      ++(status == TUTTI_OK ? accepted : refused);
      ASSERT_NE(status, TUTTI_ERROR_INTERNAL) << tutti_last_error();
      ASSERT_NE(status, TUTTI_ERROR_RESOURCES) << tutti_last_error();
      if (status != TUTTI_OK) continue;
      ASSERT_OK(parse(bytes_of(list), again));
      ASSERT_EQ(bytes_of(again), bytes_of(list));
    }
  }
  EXPECT_GT(accepted, 100);
  EXPECT_GT(refused, 100);
}

TEST(LaunchBytes, OfANewerVersionOrAnotherFormatSaySo) {
  std::string bytes = sample();
  List list;
  set_word(bytes, kVersionAt, 1000);
  EXPECT_ERROR(parse(bytes, list), TUTTI_ERROR_UNSUPPORTED, {"version 1000", "Upgrade"});
  EXPECT_ERROR(parse("tutti_program 1\nname \"x\"\n", list), kBad, {"do not start as a list"});
  EXPECT_ERROR(parse(sample().erase(6, 1), list), kBad, {"copied as text"});
}

TEST(LaunchDescriptions, TakeOnlyTheFieldsOfTheirKind) {
  tutti_launch record = on_group(TUTTI_LAUNCH_RECORD);
  EXPECT_OK(create({record}));
  EXPECT_OK(create({}));
  EXPECT_ERROR(create({fusion({record})}), kBad, {"not a record"});
  EXPECT_ERROR(create({fusion({})}), kBad, {"at least one part"});
  EXPECT_ERROR(create({fusion({fusion({server()})})}), kBad, {"parts in a part"});
  EXPECT_ERROR(create({record, kernel(nullptr, "")}), kBad, {"task 1", "needs a symbol"});
  EXPECT_ERROR(create({kernel("", "")}), kBad, {"symbol is empty"});
  EXPECT_ERROR(create({kernel(std::string(4097, 'k').c_str(), "")}), kBad, {"4096 bytes"});
  EXPECT_ERROR(create(Launches(4097, record)), kBad, {"limit is 4096"});
  EXPECT_ERROR(create({on_group(TUTTI_LAUNCH_SERVER)}), kBad, {"takes no groups"});
  EXPECT_ERROR(create({on_group(TUTTI_LAUNCH_WAIT, 0, nullptr)}), kBad, {"groups is null"});
  EXPECT_ERROR(create({on_group(static_cast<tutti_launch_kind>(6))}), kBad, {"6 is not"});
  EXPECT_ERROR(create({tutti_launch{}}), kBad, {"struct_size"});
  record.block_dim = 1;
  EXPECT_ERROR(create({record}), kBad, {"takes no block_dim"});
}

tutti_status respell(const std::string& format, std::string& spelled) {
  const std::vector<char> exact(format.begin(), format.end());
  const tutti_arg* args = nullptr;
  size_t count = 0;
  const char* text = "";
  tutti_status status =
      tutti_args_parse(exact.empty() ? "" : exact.data(), exact.size(), &args, &count);
  if (status == TUTTI_OK) status = tutti_args_spell(args, count, &text);
  spelled = text;
  return status;
}

const std::string kEveryItem =
    "{i0*}{i1}{i*}{o2*}{o3}{o*}{ws*}{ws4*}{t}{hi.hcom1*}{#18446744073709551615}{i_desc1}"
    "{o_desc0*}{i_instance2*}{o_instance0}{}{ffts_addr}{overflow_addr}{t_ffts.tail}"
    "{t_ffts.non_tail}{.32b}{#.32b4294967295}";

TEST(ArgumentFormats, KeepEveryItemAndAreWholeOnlyAtAnItemsEnd) {
  for (size_t length = 0; length <= kEveryItem.size(); ++length) {
    const std::string format = kEveryItem.substr(0, length);
    std::string spelled;
    const bool whole = format.empty() || format.back() == '}';
    EXPECT_EQ(respell(format, spelled), whole ? TUTTI_OK : kBad) << format;
    if (whole) EXPECT_EQ(spelled, format);
  }
}

TEST(ArgumentFormats, WithAFlippedBitAreRefusedOrMeanSomethingElse) {
  for (size_t bit = 0; bit < 8 * kEveryItem.size(); ++bit) {
    std::string format = kEveryItem, spelled;
    format[bit / 8] ^= static_cast<char>(1 << bit % 8);
    const tutti_status status = respell(format, spelled);
    EXPECT_TRUE(status == kBad || (status == TUTTI_OK && spelled != kEveryItem)) << format;
  }
}

TEST(ArgumentFormats, ThatAreMalformedNameThePlace) {
  std::string spelled;
  for (const char* item :
       {"{#}", "{hi.hcom}", "{hi.hcom*}", "{x}", "{i}", "{i-1*}", "{i0**}", "{i65536*}", "{t*}",
        "{#1*}", "{#-1}", "{#18446744073709551616}", "{#.32b4294967296}", " {t}", "{{t}}", "}"}) {
    EXPECT_ERROR(respell(std::string("{t}") + item, spelled), kBad, {"at byte 3"}) << item;
  }
  EXPECT_ERROR(respell(std::string(65537, '{'), spelled), kBad, {"over 65536 bytes"});
}

}  // namespace
}  // namespace tutti::test
