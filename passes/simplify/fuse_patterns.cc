// Before:  d = x - ReduceMean(x)   y = d / Sqrt(ReduceMean(d²) + ε) · g + b        After:  y = LayerNormalization(x, g,
// b)
//
// The same for RMSNormalization and Gelu, on fp32 values and only if the model's opset already has the operator. The
// new node takes the name of the last one that it replaces.
#include <algorithm>

#include "graph/edit.h"
#include "graph/schema.h"
#include "passes/simplify/patterns.h"
#include "passes/simplify/rewrites.h"

namespace mpconvert {
namespace {

using Kind = Pattern::Kind;

const char* operator_of(const Pattern& pattern) {
  if (!pattern.is_normalization()) return "Gelu";
  return pattern.kind == Kind::layer_norm ? "LayerNormalization" : "RMSNormalization";
}

// The sizes of the normalized axes, -1 where unknown. Absent unless they are the last axes.
std::optional<Shape> normalized_shape(const Pattern& pattern) {
  const auto count = static_cast<int64_t>(pattern.axes.size());
  const auto& dims = pattern.input->type.shape;
  if (dims && static_cast<int64_t>(dims->size()) < count) return std::nullopt;
  Shape shape;
  for (int64_t i = 0; i < count; ++i) {
    if (pattern.axes[i] != i - count) return std::nullopt;
    shape.push_back(dims ? dims->end()[i - count].size : -1);
  }
  return shape;
}

// Whether a gain or bias has an element for each normalized one, as runtimes ask.
bool fills(const Value& constant, const Shape& normalized) {
  const Shape& shape = constant.constant->shape();
  const auto matches = [](int64_t size, int64_t wanted) { return size == wanted || (wanted < 0 && size > 1); };
  return std::equal(shape.begin(), shape.end(), normalized.begin(), normalized.end(), matches);
}

// Leaves out a gain or bias that the operator can't take, and supplies a gain of ones if there is none.
bool fit_operands(Pattern& pattern) {
  const auto shape = normalized_shape(pattern);
  if (!shape) return false;
  const auto drop = [&](Value*& operand) {
    if (!operand) return;
    operand = nullptr;
    pattern.nodes.pop_back();
    pattern.output = pattern.nodes.back()->output();
  };
  const bool gain_fits = pattern.gain && fills(*pattern.gain, *shape);
  if (!gain_fits || (pattern.bias && !fills(*pattern.bias, *shape))) drop(pattern.bias);
  if (gain_fits) return true;
  drop(pattern.gain);
  constexpr int64_t kMostOnes = 1 << 13;  // wider, the added gain would grow the file
  if (shape->size() > 1 || shape->front() < 1 || shape->front() > kMostOnes) return false;
  const Tensor ones = Tensor::vector(std::vector<float>(shape->front(), 1));
  pattern.gain = pattern.output->graph().add_constant(pattern.output->name + "_gain", ones);
  return true;
}

void fuse(const Pattern& pattern) {
  Node* last = pattern.nodes.back();
  Node* fused = last->graph().add_node(last, operator_of(pattern), last->name, {pattern.input});
  if (pattern.is_normalization()) {
    fused->set_input(1, pattern.gain);
    if (pattern.bias) fused->set_input(2, pattern.bias);
    fused->attributes["axis"] = pattern.axes.front();
    fused->attributes["epsilon"] = static_cast<float>(*scalar_constant(pattern.epsilon));
  }
  if (pattern.kind == Kind::gelu_tanh) fused->attributes["approximate"] = std::string("tanh");
  fused->set_output(0, pattern.output);
  for (Node* node : pattern.nodes) node->graph().erase(node);
}

}  // namespace

size_t fuse_patterns(Model& model) {
  size_t count = 0;
  for (Pattern& pattern : find_patterns(*model.graph)) {
    const OperatorSignature* fused = find_signature("", operator_of(pattern), model.opset());
    if (pattern.input->dtype() != DType::fp32 || !fused || !fused->is_standard) continue;
    if (pattern.is_normalization() && !fit_operands(pattern)) continue;
    fuse(pattern);
    ++count;
  }
  return count;
}

}  // namespace mpconvert
