#include "search/stages.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "calibration/rows.h"
#include "graph/edit.h"
#include "graph/traits.h"

namespace mpconvert {

Stages::Stages(const Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  const auto is_product = [](const Node* node) { return has_trait(*node, kProduct); };
  const double least_products = std::floor(std::sqrt(std::ranges::count_if(nodes, is_product)));
  const auto reads_of = [](const Node& node) {
    std::vector<Value*> values = captured_values(node);
    values.insert(values.end(), node.inputs().begin(), node.inputs().end());
    return values;
  };
  std::unordered_map<const Value*, const Node*> last_readers;
  for (const Node* node : nodes) {
    for (const Value* value : reads_of(*node)) last_readers[value] = node;
  }
  std::set<const Value*> live;  // of the values that a product's rounding reaches
  std::vector<const Node*> products;
  for (const Node* node : nodes) {
    bool is_reached = is_product(node) || !node->subgraphs().empty();
    for (const Value* value : reads_of(*node)) {
      is_reached |= live.contains(value) && !has_trait(*node, kReadsShape);
      if (value && last_readers.at(value) == node && !value->is_output()) live.erase(value);
    }
    for (const Value* value : node->outputs()) {
      if (value && is_reached && (value->is_output() || last_readers.contains(value))) live.insert(value);
    }
    if (is_product(node)) products.push_back(node);
    const Value* value = node->output();
    if (live.size() != 1 || !live.contains(value) || value->is_output() || value->dtype() != DType::fp32 ||
        static_cast<double>(products.size()) < least_products) {
      continue;
    }
    for (const Node* product : std::exchange(products, {})) stages_[product] = waists_.size();
    waists_.push_back(value);
  }
}

size_t Stages::of(const Node& node) const {
  const auto found = stages_.find(&node);
  return found == stages_.end() ? kNone : found->second;
}

double Stages::noise(size_t stage, const Tensor& exact, const Tensor& changed) const {
  if (exact.shape() != changed.shape() || exact.size() == 0 || exact.rank() == 0) return NAN;
  const bool by_rows = std::ranges::any_of(waist(stage).uses(), [](const Use& use) {
    return has_trait(*use.node, kRowGain) || use.node->is_any({"ReduceMean", "Pow"});
  });
  const Shape rows{exact.size() / exact.dim(-1), exact.dim(-1)};
  const std::vector<float> signals = row_energies(exact.reshaped(rows)),
                           errors = row_energies(difference(changed, exact).reshaped(rows));
  double sum = 0;
  for (size_t row = 0; row < errors.size(); ++row)
    sum += by_rows && signals[row] > 0 ? errors[row] / signals[row] : errors[row];
  return sum;
}

}  // namespace mpconvert
