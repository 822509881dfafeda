#include "passes/quantize/attention_range.h"

#include "graph/traits.h"

namespace mpconvert {
namespace {

// Through moves, and through the factors of SmoothQuant and of the scales for each token.
const Node* source_of(const Value* value) {
  const Node* node = producer_through(value, kSelects | kCasts);
  while (node && has_trait(*node, kMultiplies)) node = producer_through(node->input(0), kSelects | kCasts);
  return node;
}

}  // namespace

float attention_headroom(const Value& value, const ModelStatistics& statistics) {
  const Node* matmul = source_of(&value);
  const Node* softmax = matmul && matmul->is("MatMul") ? source_of(matmul->input(0)) : nullptr;
  if (!softmax || !softmax->is("Softmax")) return 1;
  const auto& shape = softmax->output()->type.shape;
  if (shape && !shape->empty() && shape->back().size >= 0) return 1;
  // Where rows are scaled, the true result is that of the Mul after the MatMul.
  const Node* reader = matmul->output()->sole_reader();
  const bool is_scaled = reader && reader->is("Mul") && !reader->constant_input(1);
  const TensorStatistics* result = statistics.find((is_scaled ? reader : matmul)->output()->name);
  const TensorStatistics* values = statistics.find(matmul->input(1)->name);
  if (!result || !values || result->max_magnitude() == 0) return 1;
  return std::max(values->max_magnitude() / result->max_magnitude(), 1.F);
}

}  // namespace mpconvert
