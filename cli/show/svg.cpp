#include "show/svg.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace tutti::show {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";

// XML has no way to write broken UTF-8, most control characters, U+FFFE or U+FFFF.
std::string escape(std::string_view text) {
  using nlohmann::json;
  const std::string mended =
      json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
  std::string result;
  for (std::string_view rest = mended; !rest.empty(); rest.remove_prefix(1)) {
    const char c = rest.front();
    if (rest.starts_with("\xef\xbf\xbe") || rest.starts_with("\xef\xbf\xbf")) {
      result += kReplacement;
      rest.remove_prefix(2);
    } else if (c == '<' || c == '>' || c == '&') {
      result += c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;";
    } else if (static_cast<unsigned char>(c) < ' ' && c != '\n') {
      result += kReplacement;
    } else {
      result += c;
    }
  }
  return result;
}

}  // namespace

Svg::Svg(double width, double height, std::string_view title, std::string_view definitions)
    : markup_(fmt::format(
          R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}">)"
          "\n<title>{2}</title>\n<defs>{3}</defs>\n",
          width, height, escape(title), definitions)) {}

void Svg::line(std::string_view style, Point from, Point to) {
  markup_ += fmt::format("<path class=\"{}\" d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\"/>\n", style, from.x,
                         from.y, to.x, to.y);
}

void Svg::box(std::string_view style, Point corner, double width, double height,
              std::string_view tooltip) {
  markup_ += fmt::format(R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}")",
                         style, corner.x, corner.y, width, height);
  markup_ += tooltip.empty() ? "/>\n" : "><title>" + escape(tooltip) + "</title></rect>\n";
}

void Svg::text(std::string_view style, Point at, std::string_view text) {
  markup_ += fmt::format("<text class=\"{}\" x=\"{:.1f}\" y=\"{:.1f}\">{}</text>\n", style, at.x,
                         at.y, escape(text));
}

std::string Svg::finish() && { return std::move(markup_) + "</svg>\n"; }

}  // namespace tutti::show
