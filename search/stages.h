// A waist is a value that all earlier products' results pass through, such as a transformer's residual stream. Waists
// cut a model into stages, and a change within a stage can be measured at its end.
#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace mpconvert {

class Stages {
 public:
  static constexpr size_t kNone = SIZE_MAX;

  Stages() = default;
  // Each stage has at least the square root of the graph's products.
  explicit Stages(const Graph& graph);

  size_t size() const { return waists_.size(); }
  // For a product of the main graph that lies before the last waist; else kNone.
  size_t of(const Node& node) const;
  const Value& waist(size_t stage) const { return *waists_.at(stage); }
  // The noise power at a waist, as the next stage meets it: row by row if that normalizes rows, so that a few huge
  // tokens don't decide.
  double noise(size_t stage, const Tensor& exact, const Tensor& changed) const;

 private:
  std::vector<const Value*> waists_;
  std::unordered_map<const Node*, size_t> stages_;
};

}  // namespace mpconvert
