// The secret of jobs that were given none. Every address here is loopback.
#include "bootstrap/key_file.hpp"

#include <sys/stat.h>
#include <tutti/seal.h>

#include <filesystem>

#include "base/file.hpp"
#include "base/stream_socket.hpp"
#include "support/calls.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;

// Two hosts that meet over TCP, under a name that holds no secret.
class KeyFiles : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    ASSERT_OK(tutti_unique_id_from_name(folder.c_str(), &id_));
    SocketAddress address{IpAddress::loopback()};
    address.port = StreamListener::at(address).port();
    rendezvous_ = address.text();
  }
  void TearDown() override { fs::remove_all(folder); }

  [[nodiscard]] std::string key_in(const std::string& home) const {
    return folder + "/" + home + "/.config/tutti/key";
  }

  void write_key(const std::string& home, std::string_view text) const {
    fs::create_directories(fs::path(key_in(home)).parent_path());
    create_private_file(key_in(home), text);
  }

  tutti_status join(int rank, const std::string& home, bool one_host = false) const {
    unsetenv("TUTTI_KEY_FILE");
    setenv("HOME", (folder + "/" + home).c_str(), 1);
    tutti_comm_options options = options_for(id_, rank, 2);
    if (!one_host) {
      options.rendezvous = rendezvous_.c_str();
      options.host = rank == 0 ? "a" : "b";
      options.local_size = 1;
    }
    tutti_comm* comm = nullptr;
    const tutti_status status = tutti_comm_init_with(&options, &comm);
    if (status != TUTTI_OK) return status;
    expect_usable(comm);
    return tutti_comm_destroy(comm);
  }

  std::string folder = ::testing::TempDir() + "tutti-homes-XXXXXX";

 private:
  tutti_unique_id id_{};
  std::string rendezvous_;
};

TEST_F(KeyFiles, AreMadeOnceInASharedHomeForTheirOwnerAlone) {
  expect_all_passed(run_forked(2, [&](int rank) { EXPECT_OK(join(rank, "shared")); }));
  EXPECT_EQ(fs::status(key_in("shared")).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(fs::path(key_in("shared")).parent_path()), {}), 1);
  EXPECT_EQ(KeyFile(key_in("shared")).read().size(), 64U);
  EXPECT_NE(KeyFile(key_in("shared")).read(), KeyFile(key_in("other")).read());
}

TEST_F(KeyFiles, AreNotNeededOnOneHostNorWithASecret) {
  expect_all_passed(run_forked(2, [&](int rank) {
    EXPECT_OK(join(rank, "home", true));
    setenv("TUTTI_SECRET", "a long and random text", 1);
    EXPECT_OK(join(rank, "home"));
  }));
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(KeyFiles, ThatDifferFailBothHostsLongBeforeTheTimeout) {
  const auto be_rank = [&](int rank) {
    const std::string home = std::to_string(rank);
    EXPECT_ERROR(join(rank, home), TUTTI_ERROR_MISMATCH,
                 {"another key", "Copy " + key_in(home), "TUTTI_SECRET"}, 1 - rank);
  };
  expect_all_passed(run_forked(2, be_rank, kTimeout / 2));
}

TEST_F(KeyFiles, OfAStrangerDoNotKeepTheRealRankOut) {
  const Latch turned_away(1);
  expect_all_passed(run_forked(3, [&](int process) {
    if (process == 1) turned_away.wait();
    if (process < 2) {
      EXPECT_OK(join(process, "ours"));
      return;
    }
    EXPECT_ERROR(join(1, "theirs"), TUTTI_ERROR_MISMATCH, {"another key"});
    turned_away.count_down();
  }));
}

TEST_F(KeyFiles, AreTheSameHoweverAnEditorSavedThem) {
  const std::string key(40, 'k');
  write_key("0", key);
  write_key("1", "\xef\xbb\xbf " + key + "\r\n\r\n");
  expect_all_passed(run_forked(2, [&](int rank) { EXPECT_OK(join(rank, std::to_string(rank))); }));
}

TEST_F(KeyFiles, ThatAreNoSecretAreRefusedAndKept) {
  write_key("short", "hello");
  write_key("open", std::string(40, 'k'));
  ASSERT_EQ(chmod(key_in("open").c_str(), 0644), 0);
  create_private_file(folder + "/file", "");
  expect_all_passed(run_forked(2, [&](int rank) {
    EXPECT_ERROR(join(rank, "short"), TUTTI_ERROR_INVALID_ARGUMENT, {"5 characters"});
    EXPECT_ERROR(join(rank, "open"), TUTTI_ERROR_INVALID_ARGUMENT, {"chmod 600"});
    EXPECT_ERROR(join(rank, "file"), TUTTI_ERROR_SYSTEM, {key_in("file"), "TUTTI_KEY_FILE"});
  }));
  EXPECT_EQ(read_file(key_in("short"), 100), "hello");
}

TEST(SealedIds, OpenOnlyWholeAndWithTheirOwnKey) {
  const tutti_unique_id id = new_id();
  tutti_public_key public_key;
  tutti_private_key right;
  tutti_private_key wrong;
  ASSERT_OK(tutti_key_pair_create(&public_key, &wrong));
  ASSERT_OK(tutti_key_pair_create(&public_key, &right));
  tutti_sealed_id sealed;
  ASSERT_OK(tutti_unique_id_seal(&id, &public_key, &sealed));
  EXPECT_TRUE(std::ranges::search(sealed.bytes, std::span(id.bytes).subspan(24, 16)).empty());

  tutti_unique_id opened{};
  ASSERT_OK(tutti_unique_id_unseal(&sealed, &right, &opened));
  EXPECT_TRUE(std::ranges::equal(opened.bytes, id.bytes));
  EXPECT_ERROR(tutti_unique_id_unseal(&sealed, &wrong, &opened), TUTTI_ERROR_INVALID_ARGUMENT);
  for (size_t at = 0; at < sizeof sealed; ++at) {
    tutti_sealed_id altered = sealed;
    altered.bytes[at] ^= 0x80;
    EXPECT_ERROR(tutti_unique_id_unseal(&altered, &right, &opened), TUTTI_ERROR_INVALID_ARGUMENT);
  }
  const tutti_public_key zeros{};
  EXPECT_ERROR(tutti_unique_id_seal(&id, &zeros, &sealed), TUTTI_ERROR_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace tutti::test
