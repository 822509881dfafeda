// Matrix products and Einsum.
#include "gradients/rules/matrix.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "gradients/rule.h"
#include "graph/schema.h"
#include "kernels/broadcast.h"
#include "kernels/microsoft/quantized_weights.h"

namespace mpconvert {
namespace {

Term emit_gemm(Term a, bool transpose_a, Term b, bool transpose_b) {
  return emit("Gemm", {a, b}, {{"transA", int64_t{transpose_a}}, {"transB", int64_t{transpose_b}}});
}

// MatMulInteger's inputs are less their zero points.
Term matmul_operand(Vjp& v, size_t index) {
  if (!v.node.input(2 + index)) return as_float(v.input(index));
  const Term zero = as_float(v.input(2 + index));
  return as_float(v.input(index)) - (index == 0 && v.rank(2) == 1 ? reshape(zero, {-1, 1}) : zero);
}

// The table, if the second input is a constant one's transpose, which then need not be made.
const Value* tied_table(const Node& node) {
  const Node* flip = node.is("MatMul") ? node.input(1)->producer() : nullptr;
  const bool is_tied =
      flip && flip->is("Transpose") && flip->constant_input(0) && flip->integers("perm", {1, 0}) == Shape{1, 0};
  return is_tied ? flip->input(0) : nullptr;
}

void vjp_matmul(Vjp& v) {
  Shape a = v.shape(0), b = v.shape(1);
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) b.push_back(1);
  const Shape batch = broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  const auto batched = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const int64_t m = a[a.size() - 2], k = a.back(), n = b.back();
  const Term gradient = reshape(v.gradient(), batched(m, n));
  const auto flipped = [&](size_t index, const Shape& shape) {
    return matrix_transpose(reshape(matmul_operand(v, index), shape), shape.size());
  };
  if (v.wants(0) && v.rank(1) == 2) {
    const Value* table = tied_table(v.node);
    v.add(0, times_matrix(gradient, table ? v.value(table) : matmul_operand(v, 1), !table, v.shape(0)));
  } else if (v.wants(0)) {
    v.add(0, reshape(sum_to_shape(emit("MatMul", {gradient, flipped(1, b)}), batched(m, k), a), v.shape(0)));
  }
  if (v.wants(1))
    v.add(1, reshape(sum_to_shape(emit("MatMul", {flipped(0, a), gradient}), batched(k, n), b), v.shape(1)));
}

void vjp_matmul_n_bits(Vjp& v) {
  const Weight *codes = v.node.constant_input(1), *scales = v.node.constant_input(2), *zeros = v.node.constant_input(3);
  if (!codes || !scales || (v.node.input(3) && !zeros)) throw UnsupportedError("computed weights");
  Setup setup(v.node, v.opset());
  const Term weights = v.gradient().constant(dequantized_n_bits(setup, *codes, *scales, zeros));
  v.add(0, times_matrix(v.gradient(), weights, false, v.shape()));
  v.add_broadcast(5, v.gradient());
}

void vjp_gemm(Vjp& v) {
  const bool flips_a = v.node.integer("transA", 0), flips_b = v.node.integer("transB", 0);
  const Term g = v.gradient() * v.node.real("alpha", 1);
  if (v.wants(0))
    v.add(0, flips_a ? emit_gemm(v.input(1), flips_b, g, true) : emit_gemm(g, false, v.input(1), !flips_b));
  if (v.wants(1))
    v.add(1, flips_b ? emit_gemm(g, true, v.input(0), flips_a) : emit_gemm(v.input(0), !flips_a, g, false));
  if (v.wants(2)) v.add_broadcast(2, v.gradient() * v.node.real("beta", 1));
}

// A letter for each axis of each input, and last of the output.
std::vector<std::string> einsum_subscripts(const Vjp& v) {
  std::string equation = v.node.text("equation", ""), unused;
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string output = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    const auto count = std::ranges::count(equation, letter);
    if (std::isalpha(letter) && count == 0) unused += letter;
    if (std::isalpha(letter) && count == 1 && arrow == std::string::npos) output += letter;
  }
  std::vector<std::string> lists;
  equation.resize(std::min(arrow, equation.size()));
  equation += ',' + output;
  for (const auto list : std::views::split(equation, ',')) lists.emplace_back(list.begin(), list.end());
  for (size_t index = 0; index < lists.size(); ++index) {
    const size_t dots = lists[index].find("..."),
                 rank = index + 1 < lists.size() ? v.rank(index) : v.output_shape().size();
    if (dots == std::string::npos) continue;
    const size_t count = rank + 3 - lists[index].size();
    if (count > unused.size()) throw UnsupportedError("too many axes");
    lists[index].replace(dots, 3, unused.substr(unused.size() - count));
  }
  return lists;
}

// An input's gradient is the Einsum of the output's with the other inputs.
void vjp_einsum(Vjp& v) {
  const std::vector<std::string> lists = einsum_subscripts(v);
  const size_t count = lists.size() - 1;
  for (size_t index = 0; index < count; ++index) {
    const auto repeats = [&](char letter) { return std::ranges::count(lists[index], letter) > 1; };
    if (v.wants(index) && std::ranges::any_of(lists[index], repeats)) throw UnsupportedError("a diagonal");
  }
  for (size_t index = 0; index < count; ++index) {
    if (!v.wants(index)) continue;
    std::vector<Term> operands;
    std::vector<std::string> sources;
    std::map<char, int64_t> sizes;
    for (size_t other = 0; other <= count; ++other) {
      if (other == index) continue;
      operands.push_back(other < count ? v.input(other) : v.gradient());
      sources.push_back(lists[other]);
      const Shape& shape = other < count ? v.shape(other) : v.output_shape();
      for (size_t axis = 0; axis < shape.size(); ++axis)
        sizes[lists[other][axis]] = std::max(sizes[lists[other][axis]], shape[axis]);
    }
    // Along the axes that the others lack, the gradient is the same throughout.
    std::string letters;
    Shape shape = v.shape(index);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (sizes[lists[index][axis]] != shape[axis]) shape[axis] = 1;
      if (shape[axis] != 1) letters += lists[index][axis];
    }
    const Term product = emit("Einsum", operands, {{"equation", cat(join(sources, ","), "->", letters)}});
    v.add(index, expand(reshape(product, shape), v.shape(index)));
  }
}

constexpr Rule kMatrixRules[] = {
    {"MatMul MatMulInteger", vjp_matmul, kReadsOtherInputs},
    {"MatMulNBits", vjp_matmul_n_bits, kReadsInputs, 0, kMicrosoftDomain},
    {"Gemm", vjp_gemm, kReadsOtherInputs},
    {"Einsum", vjp_einsum, kReadsInputs},
};

}  // namespace

Term times_matrix(Term x, Term matrix, bool transposed, const Shape& shape) {
  return reshape(emit_gemm(reshape(x, {element_count(shape) / shape.back(), -1}), false, matrix, transposed), shape);
}

RuleRows matrix_rules() { return kMatrixRules; }

}  // namespace mpconvert
