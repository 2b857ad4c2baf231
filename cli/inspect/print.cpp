#include <map>
#include <nlohmann/json.hpp>

#include "comm/recorder/history.hpp"
#include "inspect/survey.hpp"
#include "text/text.hpp"

namespace tutti::cli {
namespace {

using SurveyJson = nlohmann::ordered_json;
using SurveyRows = std::vector<std::vector<std::string>>;

const char* word_for(RankState state) {
  constexpr std::array kWords = {"running", "unknown", "stopped",    "silent",
                                 "gone",    "left",    "unreachable"};
  return kWords[static_cast<size_t>(state)];
}

const char* word_for(PendingCall::Kind kind) {
  return kind == PendingCall::Kind::posted   ? "posted"
         : kind == PendingCall::Kind::queued ? "queued"
                                             : "blocking";
}

bool carries_tag(const OpenCall& open) {
  const tutti_call_kind kind = decode_call(open.call).kind;
  return kind == TUTTI_SEND || kind == TUTTI_RECV;
}

std::vector<std::string> cells_for(const OpenCall& open) {
  const bool is_shrink = open.kind == PendingCall::Kind::shrink;
  std::string call = is_shrink ? open.name() : quote_call(open.call);
  if (carries_tag(open)) call += open.tag < 0 ? ", any tag" : fmt::format(", tag {}", open.tag);
  if (open.kind != PendingCall::Kind::blocking && !is_shrink)
    call += fmt::format(", {}", word_for(open.kind));
  const std::string nobody = carries_tag(open) ? "any rank" : "-";
  return {call, open.seconds ? in_time_units(*open.seconds) : "-",
          open.awaited.empty() ? nobody : name_ranks(open.awaited)};
}

void add_rank_rows(const RankView& rank, size_t index, SurveyRows& rows) {
  std::string state = word_for(rank.state);
  if (rank.remote && rank.state <= RankState::silent) {
    state +=
        rank.status ? fmt::format(", heard {} ago", in_time_units(rank.news_age)) : ", never heard";
  }
  const std::string no_pid = rank.remote ? "remote" : "-";
  std::vector<std::string> row = {std::to_string(index),
                                  std::to_string(rank.host),
                                  rank.pid != 0 ? std::to_string(rank.pid) : no_pid,
                                  state,
                                  rank.status ? std::to_string(rank.status->calls) : "-",
                                  rank.status ? in_byte_units(rank.status->bytes) : "-"};
  const size_t margin = row.size();
  const auto add = [&](const std::vector<std::string>& cells) {
    row.insert(row.end(), cells.begin(), cells.end());
    rows.push_back(std::exchange(row, std::vector<std::string>(margin)));
  };
  for (const OpenCall& open : rank.open_calls) add(cells_for(open));
  if (rank.open_calls.empty()) {
    add({rank.last_calls.empty() ? "-" : "none; last " + name_call(rank.last_calls.back())});
  } else if (rank.status && rank.status->waits.unfinished > rank.open_calls.size()) {
    add({fmt::format("and {} more", rank.status->waits.unfinished - rank.open_calls.size())});
  }
}

// "Staging: streaming on ranks 0-2; memcpy on rank 3. Single copies: 12."
std::string how_ranks_copy(const CommunicatorView& view) {
  std::map<CopyMethod, std::vector<int>> ranks_by_method;
  uint64_t single_copies = 0;
  for (int index = 0; const RankView& rank : view.ranks) {
    if (rank.staging) ranks_by_method[*rank.staging].push_back(index);
    single_copies += rank.single_copies;
    ++index;
  }
  if (ranks_by_method.empty() && single_copies == 0) return "";
  std::string staging;
  for (const auto& [method, ranks] : ranks_by_method) {
    staging +=
        fmt::format("{}{} on {}", staging.empty() ? "" : "; ", name_of(method), name_ranks(ranks));
  }
  return fmt::format("    Staging: {}. Single copies: {}.\n", staging.empty() ? "none" : staging,
                     single_copies);
}

SurveyJson json_for(const CallWords& words) {
  const tutti_call_record call = decode_call(words);
  return {{"kind", name_of(call.kind)},
          {"sequence", call.sequence},
          {"count", call.count},
          {"text", quote_call(words)}};
}

SurveyJson json_for(const OpenCall& open) {
  SurveyJson json = json_for(open.call);
  if (open.kind == PendingCall::Kind::shrink) json["kind"] = json["text"] = open.name();
  json["mode"] = word_for(open.kind);
  json["tag"] = carries_tag(open) ? SurveyJson(open.tag) : SurveyJson();
  json["seconds"] = open.seconds ? SurveyJson(*open.seconds) : SurveyJson();
  json["stalled_seconds"] = open.stalled;
  json["waits_for"] = open.awaited;
  return json;
}

template <class T>
SurveyJson json_list_of(const std::vector<T>& items) {
  SurveyJson list = SurveyJson::array();
  for (const T& item : items) list.push_back(json_for(item));
  return list;
}

SurveyJson json_for(const CommunicatorView& view) {
  SurveyJson ranks = SurveyJson::array();
  for (const RankView& rank : view.ranks) {
    ranks.push_back({{"rank", ranks.size()},
                     {"host", rank.host},
                     {"remote", rank.remote},
                     {"pid", rank.pid != 0 ? SurveyJson(rank.pid) : SurveyJson()},
                     {"state", word_for(rank.state)},
                     {"news_age_seconds", rank.status ? SurveyJson(rank.news_age) : SurveyJson()},
                     {"calls", rank.status ? SurveyJson(rank.status->calls) : SurveyJson()},
                     {"bytes", rank.status ? SurveyJson(rank.status->bytes) : SurveyJson()},
                     {"staging", rank.staging ? SurveyJson(name_of(*rank.staging)) : SurveyJson()},
                     {"single_copies", rank.remote ? SurveyJson() : SurveyJson(rank.single_copies)},
                     {"open_calls", json_list_of(rank.open_calls)},
                     {"last_calls", json_list_of(rank.last_calls)}});
  }
  return {{"id", fmt::format("{:016x}", view.id)},
          {"name", view.name},
          {"verdict", view.verdict},
          {"failure", view.failure.empty() ? SurveyJson() : SurveyJson(view.failure)},
          {"cuda_route", view.cuda_route.empty() ? SurveyJson() : SurveyJson(view.cuda_route)},
          {"ranks", ranks}};
}

}  // namespace

std::string survey_as_text(const Survey& survey) {
  std::string text;
  for (const JobView& job : survey.jobs) {
    text += fmt::format("{}Job {}: {}\n", text.empty() ? "" : "\n", job.pids[0],
                        safe_for_terminal(job.command));
    for (const CommunicatorView& view : job.communicators) {
      SurveyRows rows = {
          {"RANK", "HOST", "PID", "STATE", "CALLS", "BYTES", "CURRENT CALL", "FOR", "WAITS FOR"}};
      for (size_t rank = 0; rank < view.ranks.size(); ++rank) {
        add_rank_rows(view.ranks[rank], rank, rows);
      }
      text += fmt::format("\n  Communicator {}: {}\n{}", view.label(), view.verdict,
                          in_columns(rows, "    "));
      text += how_ranks_copy(view);
      if (view.cuda_route.empty()) continue;
      text += fmt::format("    CUDA route: {}.\n", safe_for_terminal(view.cuda_route));
    }
  }
  if (survey.jobs.empty()) {
    text = survey.of_named_processes
               ? "No job is in sight there. Give the PID of a rank, not its launcher's; or none.\n"
               : "No job of yours is in sight on this host.\n";
  }
  for (const std::string& problem : survey.problems) text += "Cannot inspect " + problem + '\n';
  return text;
}

std::string survey_as_json(const Survey& survey) {
  SurveyJson jobs = SurveyJson::array();
  for (const JobView& job : survey.jobs) {
    SurveyJson communicators = SurveyJson::array();
    for (const CommunicatorView& view : job.communicators) communicators.push_back(json_for(view));
    jobs.push_back(
        {{"command", job.command}, {"pids", job.pids}, {"communicators", communicators}});
  }
  const SurveyJson all = {{"jobs", jobs}, {"problems", survey.problems}};
  return all.dump(-1, ' ', true, SurveyJson::error_handler_t::replace) + '\n';
}

}  // namespace tutti::cli
