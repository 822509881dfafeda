#include "report/charts.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.h"
#include "report/wording.h"

namespace mpconvert {
namespace {

// Maps figures to pixels.
struct Axis {
  double low, high, start, end;

  double operator()(double value) const {
    return start + (end - start) * (high > low ? (std::clamp(value, low, high) - low) / (high - low) : 0.5);
  }
};

std::string attribute(const char* name, double pixels) { return cat(' ', name, "=\"", fixed(pixels, 1), '"'); }

std::string line(const char* style, double x1, double y1, double x2, double y2) {
  return cat("<line class=\"", style, '"', attribute("x1", x1), attribute("y1", y1), attribute("x2", x2),
             attribute("y2", y2), "/>");
}

std::string box(const char* style, double x, double y, double width, double height) {
  return cat("<rect class=\"", style, '"', attribute("x", x), attribute("y", y), attribute("width", width),
             attribute("height", height), "/>");
}

std::string label(const char* anchor, double x, double y, const std::string& text) {
  return cat("<text text-anchor=\"", anchor, '"', attribute("x", x), attribute("y", y), '>', escape_markup(text),
             "</text>");
}

// Spans these figures and the budget. Exact and ruined ones sit on the edges, and don't flatten the rest.
Axis sqnr_axis(const std::vector<double>& figures, std::optional<double> budget_db) {
  double low = budget_db.value_or(30), high = low;
  for (const double sqnr_db : figures) {
    low = std::min(low, sqnr_db);
    if (sqnr_db < 100) high = std::max(high, sqnr_db);
  }
  return {std::floor(std::clamp(low - 2, -20.0, 180.0) / 10) * 10,
          std::ceil(std::clamp(high + 2, 0.0, 200.0) / 10) * 10, 250, 14};
}

std::string sqnr_grid(const Axis& y, std::optional<double> budget_db) {
  std::string svg;
  for (double tick = y.low; tick <= y.high; tick += y.high - y.low > 100 ? 20 : 10) {
    svg += line("grid", 60, y(tick), 995, y(tick)) + label("end", 54, y(tick) + 4, cat(tick, " dB"));
  }
  return budget_db ? svg + line("budget", 60, y(*budget_db), 995, y(*budget_db)) : svg;
}

std::string dot(std::string_view style, double x, double y, double radius, const std::string& title) {
  return cat("<circle class=\"", style, '"', attribute("cx", x), attribute("cy", y), attribute("r", radius), "><title>",
             escape_markup(title), "</title></circle>");
}

// What a frontier is drawn against.
struct Gain {
  const char* name;
  double (*of)(const Tradeoff&);
  std::string (*text)(double);
};

Gain gain_of(Objective objective, const std::vector<Tradeoff>& frontier) {
  if (objective == Objective::speed &&
      std::ranges::all_of(frontier, [](const Tradeoff& each) { return each.speedup.has_value(); })) {
    return {"speed", [](const Tradeoff& each) { return each.speedup.value_or(1); }, speed_text};
  }
  if (objective == Objective::size || objective == Objective::accuracy) {
    return {"size", [](const Tradeoff& each) { return static_cast<double>(each.bytes); },
            [](double bytes) { return byte_count(std::llround(bytes)); }};
  }
  return {"share", [](const Tradeoff& each) { return each.share; }, percent};
}

// The worst of each run of layers, so that a huge graph still gives a small page.
std::vector<size_t> worst_of_runs(const std::vector<LayerResult>& layers) {
  constexpr size_t kMaxPoints = 600;
  const size_t run = (layers.size() + kMaxPoints - 1) / kMaxPoints;
  std::vector<size_t> indices;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (i % run == 0) indices.push_back(i);
    if (layers[i].error.sqnr_db < layers[indices.back()].error.sqnr_db) indices.back() = i;
  }
  return indices;
}

}  // namespace

std::string error_chart(const std::vector<LayerResult>& layers, const std::map<std::string, DType>& formats,
                        std::optional<double> budget_db) {
  std::vector<double> figures;
  for (const LayerResult& layer : layers) figures.push_back(layer.error.sqnr_db);
  const Axis x{0, static_cast<double>(layers.size() - 1), 70, 985}, y = sqnr_axis(figures, budget_db);
  std::string svg = "<svg id=\"errors\" viewBox=\"0 0 1000 280\" role=\"img\" aria-label=\"SQNR after each layer\">";
  svg += sqnr_grid(y, budget_db) + label("start", 60, 272, "first layer") +
         label("end", 995, 272, cat("layer ", layers.size()));
  std::string path, points;
  for (const size_t index : worst_of_runs(layers)) {
    const LayerResult& layer = layers[index];
    const double across = x(static_cast<double>(index)), down = y(layer.error.sqnr_db);
    const auto format = formats.find(layer.node);
    const std::string style = layer.error.non_finite    ? "broken"
                              : format == formats.end() ? "fp32"
                                                        : cat(format->second);
    path += cat(fixed(across, 1), ',', fixed(down, 1), ' ');
    points += dot(style, across, down, layers.size() > 150 ? 2.5 : 4,
                  cat(layer.node, " (", layer.op_type, "): ", decibels(layer.error.sqnr_db)));
  }
  return cat(svg, "<polyline points=\"", path, "\"/>", points, "</svg>\n");
}

std::string frontier_chart(std::vector<Tradeoff> frontier, Objective objective, std::optional<double> budget_db) {
  constexpr int kTicks = 4;
  const Gain gain = gain_of(objective, frontier);
  std::ranges::stable_sort(frontier, {}, gain.of);
  std::vector<double> figures;
  for (const Tradeoff& tradeoff : frontier) figures.push_back(tradeoff.sqnr_db);
  const Axis x{gain.of(frontier.front()), gain.of(frontier.back()), 90, 965}, y = sqnr_axis(figures, budget_db);
  std::string svg =
      cat("<svg id=\"tradeoffs\" viewBox=\"0 0 1000 296\" role=\"img\" aria-label=\"SQNR against ", gain.name, "\">",
          sqnr_grid(y, budget_db), label("middle", (x.start + x.end) / 2, 291, gain.name));
  for (int tick = 0; tick <= (x.high > x.low ? kTicks : 0); ++tick) {
    const double value = std::lerp(x.low, x.high, static_cast<double>(tick) / kTicks);
    svg += label("middle", x(value), 272, gain.text(value));
  }
  std::string path, points;
  for (const Tradeoff& tradeoff : frontier) {
    const double across = x(gain.of(tradeoff)), down = y(tradeoff.sqnr_db);
    path += cat(fixed(across, 1), ',', fixed(down, 1), ' ');
    points += dot(tradeoff.is_chosen ? "chosen" : "other", across, down, tradeoff.is_chosen ? 7 : 4,
                  cat(gain.text(gain.of(tradeoff)), " at ", sqnr_text(tradeoff.sqnr_db), ": ", tradeoff.flags));
  }
  return cat(svg, "<polyline points=\"", path, "\"/>", points, "</svg>\n");
}

std::string scatter_chart(const std::vector<ScatterPoint>& points, double original, const std::string& unit) {
  constexpr double kLeft = 60, kRight = 995, kTop = 20, kBottom = 250, kExactDb = 100;
  constexpr double kLetterWidth = 7, kLineHeight = 14;  // of a label
  constexpr int kTicks = 5;
  double widest = original, highest = 0;
  for (const ScatterPoint& point : points)
    widest = std::max(widest, point.across), highest = std::max(highest, point.sqnr_db);
  const double step = original / kTicks * std::ceil(widest / original);
  const Axis x{0, step * (kTicks + 1), kLeft, kRight},
      y{0, std::ceil(std::min(highest + 1, kExactDb) / 10) * 10, kBottom, kTop};
  std::string svg = "<svg viewBox=\"0 0 1000 280\" role=\"img\" aria-label=\"SQNR of each strategy\">";
  for (int tick = 0; tick <= y.high; tick += 10)
    svg += line("grid", kLeft, y(tick), kRight, y(tick)) + label("end", kLeft - 6, y(tick) + 4, cat(tick, " dB"));
  for (int tick = 0; tick <= kTicks; ++tick)
    svg += label("middle", x(step * tick), kBottom + 22, brief(step * tick) + unit);
  svg +=
      line("budget", x(original), kTop, x(original), kBottom) + label("middle", x(original), kTop - 6, "the original");
  std::vector<std::array<double, 3>> taken;  // each label's left, right and baseline
  for (const ScatterPoint& point : points) {
    const double left = x(point.across) + 9, right = left + kLetterWidth * static_cast<double>(point.name.size());
    double baseline = y(point.sqnr_db) + 4;
    const auto collides = [&](const auto& other) {
      return left < other[1] && other[0] < right && std::abs(other[2] - baseline) < kLineHeight;
    };
    while (std::ranges::any_of(taken, collides)) baseline += kLineHeight;
    taken.push_back({left, right, baseline});
    svg += cat("<circle class=\"", point.passes ? "fp16" : "broken", '"', attribute("cx", x(point.across)),
               attribute("cy", y(point.sqnr_db)), " r=\"5\"/>", label("start", left, baseline, point.name));
  }
  return svg +
         "</svg>\n<p class=\"hint\"><span class=\"fp16\">&#9679; passes</span> &nbsp; <span class=\"broken\">&#9679; "
         "misses</span></p>\n";
}

std::string histogram_chart(const ValueReport& value) {
  constexpr double kTop = 4, kBottom = 84;
  const Range observed = *value.observed, chosen = value.range.value_or(observed);
  const Axis x{std::min(observed.min, chosen.min), std::max(observed.max, chosen.max), 4, 296};
  const auto height = [](uint64_t count) { return std::log1p(static_cast<double>(count)); };
  const Axis y{0, height(*std::max_element(value.histogram.begin(), value.histogram.end())), kBottom, kTop};

  std::string svg = "<svg class=\"histogram\" viewBox=\"0 0 300 102\" role=\"img\" aria-label=\"Histogram\">";
  if (value.range) svg += box("range", x(chosen.min), 0, x(chosen.max) - x(chosen.min), kBottom);
  const double width = (x(observed.max) - x(observed.min)) / static_cast<double>(value.histogram.size());
  for (size_t bin = 0; bin < value.histogram.size(); ++bin) {
    if (!value.histogram[bin]) continue;
    const double top = y(height(value.histogram[bin]));
    svg += box("bar", x(observed.min) + width * static_cast<double>(bin), top, std::max(width, 1.0), kBottom - top);
  }
  return cat(svg, line("grid", 4, kBottom, 296, kBottom), label("start", 4, 99, brief(x.low)),
             label("end", 296, 99, brief(x.high)), "</svg>");
}

}  // namespace mpconvert
