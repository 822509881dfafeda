// The page's pictures, as inline SVG that needs no script.
#pragma once

#include "report/report.h"

namespace mpconvert {

// The SQNR after each layer in running order, marked by the layer's format, with the budget as a line.
std::string error_chart(const std::vector<LayerResult>& layers, const std::map<std::string, DType>& formats,
                        std::optional<double> budget_db);

// Each trade-off's SQNR against the figure that the objective seeks, with the budget as a line.
std::string frontier_chart(std::vector<Tradeoff> frontier, Objective objective, std::optional<double> budget_db);

// A value's histogram on a logarithmic axis, with the range that was chosen for it. It needs `observed`.
std::string histogram_chart(const ValueReport& value);

struct ScatterPoint {
  std::string name;
  double across, sqnr_db;
  bool passes;
};
// The SQNR against another figure, in which the original has the value `original`.
std::string scatter_chart(const std::vector<ScatterPoint>& points, double original, const std::string& unit);

}  // namespace mpconvert
