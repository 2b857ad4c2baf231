// The queues against a plain search of a list.
#include "comm/messages/match_queues.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace tutti {
namespace {

bool selects(Selector selector, Selector message) {
  return (selector.source == TUTTI_ANY_SOURCE || selector.source == message.source) &&
         (selector.tag == TUTTI_ANY_TAG || selector.tag == message.tag);
}

Selector any_message(std::minstd_rand& random) {
  return {static_cast<int>(random() % 3), static_cast<int>(random() % 7)};
}

Selector any_selector(std::minstd_rand& random) {
  const Selector exact = any_message(random);
  return {random() % 5 == 0 ? TUTTI_ANY_SOURCE : exact.source,
          random() % 5 == 0 ? TUTTI_ANY_TAG : exact.tag};
}

TEST(MatchQueues, GiveAMessageTheOldestReceiveThatSelectsIt) {
  std::minstd_rand random;
  PostedReceives<int> posted;
  std::vector<std::pair<Selector, int>> plain;
  for (int step = 0; step < 5000; ++step) {
    plain.emplace_back(any_selector(random), step);
    posted.add(plain.back().first, step);
    const Selector message = any_message(random);
    const auto oldest =
        std::ranges::find_if(plain, [&](auto r) { return selects(r.first, message); });
    const bool found = oldest != plain.end();
    ASSERT_EQ(posted.take(message.source, message.tag).value_or(-1), found ? oldest->second : -1);
    if (found) plain.erase(oldest);
  }
}

TEST(MatchQueues, GiveAReceiveTheOldestMessageThatItSelects) {
  struct Entry {
    Selector message;
    int number;
    UnexpectedMessages<int>::Places places;
  };
  std::minstd_rand random;
  UnexpectedMessages<int> unexpected;
  std::vector<Entry> plain;
  for (int step = 0; step < 5000; ++step) {
    const Selector message = any_message(random);
    plain.push_back({message, step, unexpected.add(message.source, message.tag, step)});
    const Selector selector = any_selector(random);
    const auto oldest =
        std::ranges::find_if(plain, [&](const Entry& e) { return selects(selector, e.message); });
    const bool found = oldest != plain.end();
    ASSERT_EQ(unexpected.oldest(selector).value_or(-1), found ? oldest->number : -1);
    if (!found) continue;
    unexpected.remove(oldest->message.source, oldest->message.tag, oldest->places);
    plain.erase(oldest);
  }
}

}  // namespace
}  // namespace tutti
