// The few SVG elements that a timeline needs. A `style` names classes of the style sheet.
#pragma once

#include <string>
#include <string_view>

namespace tutti::show {

struct Point {
  double x;
  double y;
};

class Svg {
 public:
  /// `definitions` is markup. All other text is escaped, and may hold any bytes.
  Svg(double width, double height, std::string_view title, std::string_view definitions);

  void line(std::string_view style, Point from, Point to);
  void box(std::string_view style, Point corner, double width, double height,
           std::string_view tooltip = {});
  void text(std::string_view style, Point at, std::string_view text);
  std::string finish() &&;

 private:
  std::string markup_;
};

}  // namespace tutti::show
