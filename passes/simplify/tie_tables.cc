// Before:  e = Gather(T, ids)             y = MatMul(h, W), where W holds Tᵀ
//     or:  e = Gather(Transpose(W), ids)  y = MatMul(h, W)
// After:   e = Gather(T, ids)             y = MatMul(h, Transpose(T))
#include "passes/simplify/tie_tables.h"

#include "core/spill.h"
#include "graph/edit.h"
#include "graph/linear_layer.h"
#include "graph/splice.h"
#include "kernels/gemm.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

bool is_matrix(const Value* value) {
  return value->constant && !value->is_input() && is_compute_float(value->dtype()) &&
         value->constant->shape().size() == 2 && value->constant->size() > 0;
}

bool store_upright(Node& lookup) {
  const Node* flip = lookup.input(0)->producer();
  if (!flip || !flip->is("Transpose") || flip->integers("perm", {1, 0}) != Shape{1, 0} || !is_matrix(flip->input(0))) {
    return false;
  }
  const Value& source = *flip->input(0);
  const Tensor table = transpose(source.constant->load(), {1, 0});
  lookup.input(0)->replace_uses_with(source.graph().add_constant(
      source.name + "_rows", Weight::mapped(table.dtype(), table.shape(), spill(table), 0)));
  return true;
}

bool is_visible(const Value& value, const Node& node) {
  const Graph* graph = &node.graph();
  while (graph != &value.graph() && graph->parent()) graph = &graph->parent()->graph();
  return graph == &value.graph();
}

// Whether the weight's channels are the table's rows.
bool holds_table(const WeightOperand& weight, const Weight& table) {
  const Weight& constant = *weight.constant->constant;
  if (constant.dtype() != table.dtype() || Shape{weight.matrix.channels, weight.matrix.columns()} != table.shape()) {
    return false;
  }
  const int64_t channels = weight.matrix.channels, width = weight.matrix.columns(), step = kWeightStrip / width + 1;
  const Tensor whole = constant.load();
  for (int64_t first = 0; first < channels; first += step) {
    const int64_t count = std::min(step, channels - first);
    const Tensor rows =
        weight.matrix.outer == 1 ? narrow(whole, 0, first, count) : transpose(narrow(whole, 1, first, count), {1, 0});
    if (std::memcmp(rows.bytes(), table.load_part(first * width, count * width).bytes(), rows.byte_size()) != 0)
      return false;
  }
  return true;
}

bool read_table(Node& node, Value& table) {
  const std::optional<LinearLayer> linear = find_linear_layer(node);
  if (!linear || !linear->weight) return false;
  const WeightOperand& weight = *linear->weight;
  if (weight.role != WeightRole::factor || weight.constant == &table || node.input(1)->dtype() != table.dtype() ||
      !is_visible(table, node) || !holds_table(weight, *table.constant)) {
    return false;
  }
  node.set_input(
      1, node.integer("transB", 0) != 0
             ? &table
             : node.graph().emit(&node, "Transpose", short_stem(table.name) + "_t", {&table}, node.input(1)->type));
  return true;
}

}  // namespace

size_t tie_tables(Model& model) {
  const std::vector<Node*> nodes = model.graph->all_nodes();
  size_t count = 0;
  for (Node* lookup : nodes) {
    if (!lookup->is("Gather") || lookup->integer("axis", 0) != 0) continue;
    count += store_upright(*lookup);
    if (!is_matrix(lookup->input(0))) continue;
    for (Node* node : nodes) count += has_trait(*node, kMatMulOrGemm) && read_table(*node, *lookup->input(0));
  }
  if (count > 0) remove_dead_nodes(*model.graph);
  return count;
}

}  // namespace mpconvert
