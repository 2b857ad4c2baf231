#include "show/timeline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "base/hosts.hpp"
#include "program/text.hpp"
#include "show/svg.hpp"

namespace tutti::show {
namespace {

using check::Step;
using check::StepId;
using program::Opcode;

constexpr double kWidth = 1100;
constexpr double kMargin = 20;
constexpr double kLeft = 84;  // of time 0
constexpr double kRight = kWidth - 36;
constexpr double kTop = 88;      // of the first row
constexpr double kFooter = 84;   // the axis and the legend
constexpr double kLetter = 6.4;  // a generous width, in a box's label
constexpr size_t kLongestTitle = 90;
constexpr size_t kLongestInstruction = 200;

// The colours can be told apart with any kind of colour vision.
constexpr std::string_view kStyle = R"svg(<style>
text {{ font-family: sans-serif; font-size: 12px; fill: #24292f }}
.heading {{ font-size: 17px; font-weight: bold }}
.note {{ fill: #57606a }}
.middle {{ text-anchor: middle }}
.end {{ text-anchor: end }}
.small {{ font-size: 11px }}
.paper {{ fill: white }}
.grid {{ stroke: #eaeef2 }}
.waiting {{ fill: #dde1e6 }}
.local {{ fill: #a9dcc3 }}
.remote {{ fill: #9ccbee }}
.reduce {{ fill: #f6c46b }}
.tick {{ fill: #24292f }}
.data {{ stroke: #1f77c4; stroke-width: 1.2; marker-end: url(#data) }}
.network {{ stroke: #b0327a; stroke-width: 1.4; marker-end: url(#network) }}
.call_header {{ fill: #e3a9cb }}
.host {{ stroke: #8c959f; stroke-dasharray: 6 4 }}
.signal {{ stroke: #424a53; stroke-width: 0.9; stroke-dasharray: 3 2; marker-end: url(#signal) }}
.faint {{ opacity: {:.2f} }}
</style>
<marker id="data" viewBox="0 0 6 4" refX="6" refY="2" markerWidth="6" markerHeight="4" orient="auto"><path d="M0 0L6 2L0 4z" fill="#1f77c4"/></marker>
<marker id="network" viewBox="0 0 6 4" refX="6" refY="2" markerWidth="6" markerHeight="4" orient="auto"><path d="M0 0L6 2L0 4z" fill="#b0327a"/></marker>
<marker id="signal" viewBox="0 0 6 4" refX="6" refY="2" markerWidth="7" markerHeight="5" orient="auto"><path d="M0 0L6 2L0 4z" fill="#424a53"/></marker>
)svg";

std::string size_text(uint64_t bytes) {
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {"B", "KiB", "MiB", "GiB"}) {
    if (amount < 1024) return fmt::format("{:.4g} {}", amount, unit);
    amount /= 1024;
  }
  return fmt::format("{:.4g} TiB", amount);
}

struct Unit {
  double microseconds;
  const char* name;
};

Unit unit_for(double time) {
  return time < 1e3 ? Unit{1, "µs"} : time < 1e6 ? Unit{1e3, "ms"} : Unit{1e6, "s"};
}

std::string time_text(double time, Unit unit) {
  return fmt::format("{:.4g} {}", time / unit.microseconds, unit.name);
}

std::string shorten(const std::string& text, size_t longest) {
  if (text.size() <= longest) return text;
  while (longest > 0 && (text[longest] & 0xc0) == 0x80) --longest;  // within a UTF-8 character
  return text.substr(0, longest) + "…";
}

struct Message {
  const char* style;
  int from;
  double sent;
  int to;
  double received;
};

void add_signals(const Run& run, StepId wait, std::vector<Message>& messages) {
  constexpr size_t kMostSendersDrawn = 3;
  const Step& step = run.trace[wait];
  const int ranks = run.program.spec().ranks;
  // Of signals at one time, the wait's own counts before a header, and a near rank's before others.
  const auto weight = [&](StepId signal) {
    const Step& sent = run.trace[signal];
    return std::tuple(run.prediction.steps[signal].end, sent.opcode != Opcode::agree,
                      (sent.rank - step.rank + ranks) % ranks);
  };
  std::vector<StepId> signals;
  std::ranges::copy_if(run.trace.after(wait), std::back_inserter(signals),
                       [&](StepId earlier) { return run.trace[earlier].opcode != Opcode::send; });
  std::ranges::sort(signals, std::greater(), weight);
  std::set<int> seen = {step.rank};
  const size_t first = messages.size();
  for (const StepId signal : signals) {
    // A rank's latest signal implies its earlier ones.
    const int from = run.trace[signal].rank;
    if (!seen.insert(from).second) continue;
    messages.push_back({"signal", from, run.prediction.steps[signal].end, step.rank,
                        run.prediction.steps[wait].start});
  }
  // A wait for many ranks would be a blot, so it shows only the signal that ended it.
  if (messages.size() > first + kMostSendersDrawn) messages.resize(first + 1);
}

std::vector<Message> messages_of(const Run& run) {
  std::vector<Message> messages;
  for (StepId index = 0; index < run.trace.size(); ++index) {
    const Step& step = run.trace[index];
    const Interval& time = run.prediction.steps[index];
    add_signals(run, index, messages);
    if (!program::is_transfer(step.opcode)) continue;
    double start = time.start;
    for (const auto& [space, written, peer, address, bytes] : run.trace.accesses(index)) {
      const double end = start + run.model.remote_time(bytes);
      messages.push_back(
          {"data faint", written ? step.rank : peer, start, written ? peer : step.rank, end});
      start = end;
    }
  }
  for (const auto& [send, time] : run.prediction.flights) {
    messages.push_back(
        {"network faint", run.trace[send].rank, time.start, run.trace[send].peer, time.end});
  }
  return messages;
}

// Many lines must be fainter, or they hide each other.
double opacity_for(size_t messages, int ranks) {
  return std::clamp(std::sqrt(20.0 * ranks / static_cast<double>(messages + 1)) *
                        std::min(1.0, 0.3 + 4.0 / ranks),
                    0.15, 1.0);
}

class Timeline {
 public:
  explicit Timeline(const Run& run)
      : run_(run),
        ranks_(run.program.spec().ranks),
        placed_(!run.program.spec().hosts.empty()),
        hosts_(placed_ ? run.program.spec().hosts : std::vector<int>(ranks_)),
        row_(ranks_ <= 2    ? 84
             : ranks_ <= 4  ? 64
             : ranks_ <= 8  ? 50
             : ranks_ <= 32 ? 38
                            : 20),
        bar_(ranks_ <= 8    ? 22
             : ranks_ <= 32 ? 16
                            : 10),
        bottom_(kTop + ranks_ * row_),
        span_(run.prediction.total > 0 ? run.prediction.total : 1),
        unit_(unit_for(span_)),
        messages_(messages_of(run)),
        svg_(kWidth, bottom_ + kFooter, run.program.spec().name,
             fmt::format(kStyle, opacity_for(messages_.size(), ranks_))) {
    rows_.resize(ranks_);
    int row = 0;
    for (int host = 0; host < hosts_.count(); ++host) {
      for (const int rank : hosts_.ranks(host)) rows_[rank] = row++;
    }
  }

  std::string draw() && {
    svg_.box("paper", {0, 0}, kWidth, bottom_ + kFooter);
    draw_heading();
    draw_axis();
    draw_rows();
    draw_messages();
    draw_steps();
    draw_legend();
    return std::move(svg_).finish();
  }

 private:
  double x(double time) const { return kLeft + time / span_ * (kRight - kLeft); }
  double y(int rank) const { return kTop + (rows_[rank] + 0.5) * row_; }

  void draw_heading() {
    const Model& model = run_.model;
    svg_.text("heading", {kMargin, 30}, shorten(run_.program.spec().name, kLongestTitle));
    svg_.text("", {kMargin, 52}, summary(run_));
    std::string note =
        fmt::format("Model: {:g} µs for a signal, {:g} GB/s between ranks, {:g} GB/s within one.",
                    model.latency, model.bandwidth, model.copy_bandwidth);
    if (placed_) {
      note += fmt::format(" Network: {:g} µs, {:g} GB/s, {:g} µs a send.", model.network_latency,
                          model.network_bandwidth, model.network_overhead);
    }
    if (messages_.size() > kMostMessagesDrawn)
      note += fmt::format(" Its {} messages are too many to draw.", messages_.size());
    svg_.text("note", {kMargin, 70}, note);
  }

  void draw_axis() {
    constexpr double kMostTicks = 10;
    const double power = std::pow(10, std::floor(std::log10(span_ / kMostTicks)));
    double step = power;
    for (const double factor : {2, 5, 10}) {
      if (span_ / step > kMostTicks) step = power * factor;
    }
    for (int tick = 0; tick * step <= span_ * (1 + 1e-9); ++tick) {
      const double at = x(tick * step);
      svg_.line("grid", {at, kTop}, {at, bottom_ + 4});
      svg_.text("note middle", {at, bottom_ + 20}, time_text(tick * step, unit_));
    }
  }

  // A rank waits whenever no box covers its row.
  void draw_rows() {
    std::vector<double> ends(ranks_);
    for (StepId index = 0; index < run_.trace.size(); ++index) {
      double& end = ends[run_.trace[index].rank];
      end = std::max(end, run_.prediction.steps[index].end);
    }
    for (int rank = 0; rank < ranks_; ++rank) {
      svg_.text("end", {kLeft - 12, y(rank) + 4}, fmt::format("rank {}", rank));
      svg_.box("waiting", {kLeft, y(rank) - bar_ / 2}, x(ends[rank]) - kLeft, bar_);
    }
    for (int host = 1; host < hosts_.count(); ++host) {
      const double border = y(hosts_.ranks(host).front()) - row_ / 2;
      svg_.line("host", {kMargin, border}, {kRight, border});
    }
  }

  void draw_messages() {
    if (messages_.size() > kMostMessagesDrawn) return;
    for (const Message& m : messages_) {
      const double edge = y(m.to) > y(m.from) ? bar_ / 2 : -bar_ / 2;
      svg_.line(m.style, {x(m.sent), y(m.from) + edge}, {x(m.received), y(m.to) - edge});
    }
  }

  void draw_steps() {
    std::vector<std::vector<std::string>> spelled;
    spelled.reserve(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) {
      spelled.push_back(spell_instructions(run_.program.parts()[rank], run_.program.spec(), rank));
    }
    // The ticks last, so that no box covers them.
    for (const bool transfers : {true, false}) {
      for (StepId index = 0; index < run_.trace.size(); ++index) {
        const Step& step = run_.trace[index];
        if (program::is_transfer(step.opcode) != transfers) continue;
        draw_step(index, spelled[step.rank][step.instruction]);
      }
    }
  }

  void draw_step(StepId index, const std::string& instruction) {
    const Step& step = run_.trace[index];
    const Interval& time = run_.prediction.steps[index];
    const std::string place =
        fmt::format("{}{}\n{}", run_.program.parts()[step.rank].source_of(step.instruction),
                    step.lane != 0 ? fmt::format(", lane {}", step.lane) : "",
                    shorten(instruction, kLongestInstruction));
    const Point corner{x(time.start), y(step.rank) - bar_ / 2};
    if (step.opcode == Opcode::signal || step.opcode == Opcode::set_bits) {
      svg_.box("tick", {corner.x - 0.5, corner.y}, 1, bar_, place);
    }
    if (step.opcode == Opcode::send) {
      svg_.box("posting", corner, std::max(x(time.end) - corner.x, 0.8), bar_,
               fmt::format("{}\n{} to rank {}", place, size_text(step.bytes), step.peer));
    }
    if (!program::is_transfer(step.opcode)) return;

    const bool reduces = step.opcode == Opcode::reduce || step.opcode == Opcode::accumulate;
    const double width = x(time.end) - corner.x;
    const std::string size = size_text(step.bytes);
    svg_.box(reduces                              ? "reduce"
             : run_.trace.accesses(index).empty() ? "local"
                                                  : "remote",
             corner, std::max(width > 4 ? width - 1 : width, 0.8), bar_,
             fmt::format("{}\n{}, from {} to {}", place, size, time_text(time.start, unit_),
                         time_text(time.end, unit_)));
    if (bar_ < 14) return;
    for (const std::string& label :
         {instruction.substr(0, instruction.find(' ')) + " " + size, size}) {
      if (static_cast<double>(label.size()) * kLetter + 4 > width) continue;
      return svg_.text("small middle", {corner.x + width / 2, y(step.rank) + 4}, label);
    }
  }

  void draw_legend() {
    Point at{kLeft, bottom_ + 56};
    const auto caption = [&](std::string_view words) {
      svg_.text("", {at.x + 30, at.y + 4}, words);
      at.x += (placed_ ? 44 : 64) + static_cast<double>(words.size()) * kLetter;
    };
    for (const auto& [style, words] : {std::pair{"local", "copy within the rank"},
                                       {"remote", "copy to or from a peer"},
                                       {"reduce", "reduce"},
                                       {"waiting", "waiting"}}) {
      svg_.box(style, {at.x, at.y - 7}, 24, 14);
      caption(words);
    }
    for (const char* style : {"data", "signal"}) {
      svg_.line(style, at, {at.x + 24, at.y});
      caption(style);
    }
    if (!placed_) return;
    svg_.box("posting", {at.x, at.y - 7}, 24, 14);
    caption("send");
    svg_.line("network", at, {at.x + 24, at.y});
    caption("transfer");
  }

  const Run& run_;
  int ranks_;
  bool placed_;
  Hosts hosts_;
  std::vector<int> rows_;  // by rank: each host's lie together
  double row_;
  double bar_;
  double bottom_;
  double span_;
  Unit unit_;
  std::vector<Message> messages_;
  Svg svg_;
};

}  // namespace

std::string summary(const Run& run) {
  const program::Spec& spec = run.program.spec();
  std::string text = name_of(spec.kind);
  if (kCollectives[spec.kind].in.extent != Extent::none)
    text += " of " + size_text(run.scenario.bytes);
  text += " on " + check::name_ranks_and_hosts(spec) + ": ";
  if (run.trace.ending != check::Trace::finished)
    return text + "it does not finish. `tutti check` says why.";
  const double total = run.prediction.total;
  return text + fmt::format("the model predicts {}.", time_text(total, unit_for(total)));
}

std::string draw_timeline(const Run& run) { return Timeline(run).draw(); }

}  // namespace tutti::show
