#include "passes/simplify/patterns.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "core/cast.h"
#include "graph/edit.h"

namespace mpconvert {
namespace {

using Kind = Pattern::Kind;

// Exporters print constants such as √2 to as few as four digits.
bool is_close(double value, double expected) { return std::fabs(value - expected) <= 2e-4 * std::fabs(expected); }

Value* other_input(const Node& node, const Value* input) { return node.input(node.input(0) == input ? 1 : 0); }

// Walks from a node of a pattern to its neighbours. Every method takes and gives null for "no match".
class Matcher {
 public:
  Pattern pattern;

  // The node that makes or, alone, reads `value`, if it is of this type. It becomes a part of the pattern.
  Node* maker(const Value* value, std::string_view type) { return take(value ? value->producer() : nullptr, type); }
  Node* reader(const Value* value, std::string_view type) { return take(value ? value->sole_reader() : nullptr, type); }
  Node* take(Node* node, std::string_view type) {
    if (!node || !node->is(type) || !node->output()) return nullptr;
    if (!holds(node)) pattern.nodes.push_back(node);
    return node;
  }

  // A constant of one element that broadcasting will not let add an axis to the input.
  std::optional<double> number(const Value* value) const {
    if (!value || !value->constant || !fits_rank(*value)) return std::nullopt;
    return scalar_constant(value);
  }
  bool fits_rank(const Value& constant) const {
    const size_t rank = constant.constant->shape().size();
    const Value* like = pattern.nodes[0]->output();
    return like->type.shape ? rank <= like->type.shape->size() : rank <= (pattern.is_normalization() ? 1 : 0);
  }

  bool is_closed() const {
    return std::all_of(pattern.nodes.begin(), pattern.nodes.end(), [&](const Node* node) {
      const Value& value = *node->output();
      const auto is_inside = [&](const Use& use) { return holds(use.node); };
      return &node->graph() == &pattern.output->graph() &&
             (&value == pattern.output ||
              (!value.is_output() && std::all_of(value.uses().begin(), value.uses().end(), is_inside)));
    });
  }

 private:
  bool holds(const Node* node) const {
    return std::find(pattern.nodes.begin(), pattern.nodes.end(), node) != pattern.nodes.end();
  }
};

// The axes of a ReduceMean that keeps them, as Pattern::axes has them; empty if they are not known.
std::vector<int64_t> mean_axes(const Node& mean) {
  if (mean.integer("keepdims", 1) != 1) return {};
  const Weight* given = mean.constant_input(1);
  std::vector<int64_t> axes = given ? to_integers(given->load()) : mean.integers("axes");
  if (const auto& shape = mean.input(0)->type.shape) {
    for (int64_t& axis : axes) axis -= axis >= 0 ? static_cast<int64_t>(shape->size()) : 0;
  }
  std::sort(axes.begin(), axes.end());
  return axes;
}

// x, given x².
Value* match_square(Matcher& match, const Value* square) {
  if (const Node* power = match.maker(square, "Pow"))
    return match.number(power->input(1)) == 2.0 ? power->input(0) : nullptr;
  const Node* product = match.maker(square, "Mul");
  return product && product->input(0) == product->input(1) ? product->input(0) : nullptr;
}

// The node that divides by √`variance`, or multiplies by its inverse; `dividend` is set to its other input.
Node* match_division(Matcher& match, const Value* variance, Value*& dividend) {
  const Node* inverse = match.reader(variance, "Pow");
  if (inverse && match.number(inverse->input(1)) != -0.5) return nullptr;
  if (const Node* root = match.reader(variance, "Sqrt")) {
    inverse = match.reader(root->output(), "Reciprocal");
    if (Node* quotient = match.reader(root->output(), "Div")) {
      if (quotient->input(1) != root->output()) return nullptr;
      dividend = quotient->input(0);
      if (match.number(dividend) != 1.0) return quotient;
      inverse = quotient;
    }
  }
  Node* product = inverse ? match.reader(inverse->output(), "Mul") : nullptr;
  if (product) dividend = other_input(*product, inverse->output());
  return product;
}

// x, given x - mean(x).
Value* match_centring(Matcher& match, const Value* centred) {
  const Node* difference = match.maker(centred, "Sub");
  const Node* mean = difference ? match.maker(difference->input(1), "ReduceMean") : nullptr;
  const bool matches = mean && mean->input(0) == difference->input(0) && mean_axes(*mean) == match.pattern.axes;
  return matches ? mean->input(0) : nullptr;
}

// Extends the pattern by a Mul or Add of a constant, and returns the constant.
Value* match_affine(Matcher& match, std::string_view type) {
  Node* node = match.pattern.output->sole_reader();
  if (!node || !node->is(type) || &node->graph() != &match.pattern.output->graph()) return nullptr;
  Value* operand = other_input(*node, match.pattern.output);
  if (!operand->constant || !match.fits_rank(*operand)) return nullptr;
  match.pattern.output = match.take(node, type)->output();
  return operand;
}

// d / √(mean(d²) + ε) · gain + bias, where d is x or x - mean(x).
std::optional<Pattern> match_normalization(Node& mean) {
  Matcher match;
  if (!match.take(&mean, "ReduceMean")) return std::nullopt;
  match.pattern.axes = mean_axes(mean);
  Value* squared = match_square(match, mean.input(0));
  const Node* sum = match.reader(mean.output(), "Add");
  if (match.pattern.axes.empty() || !squared || !sum) return std::nullopt;
  match.pattern.epsilon = other_input(*sum, mean.output());
  Value* dividend = nullptr;
  const Node* division = match_division(match, sum->output(), dividend);
  if (!division || !(match.number(match.pattern.epsilon) >= 0.0)) return std::nullopt;
  match.pattern.output = division->output();

  // Some exporters subtract the mean twice: for the variance, and for the result.
  Matcher centred = match;
  centred.pattern.input = match_centring(centred, squared);
  if (centred.pattern.input && match_centring(centred, dividend) == centred.pattern.input && centred.is_closed()) {
    match = centred;
  } else if (dividend == squared && match.is_closed()) {
    match.pattern.kind = Kind::rms_norm;
    match.pattern.input = squared;
  } else {
    return std::nullopt;
  }
  match.pattern.gain = match_affine(match, "Mul");
  if (match.pattern.gain && match.pattern.kind == Kind::layer_norm) match.pattern.bias = match_affine(match, "Add");
  return match.pattern;
}

// Coefficients of x⁰ to x³.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiply(const Cubic& left, const Cubic& right) {
  Cubic product{};
  for (size_t i = 0; i < left.size(); ++i) {
    for (size_t j = 0; j < right.size(); ++j) {
      if (left[i] * right[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += left[i] * right[j];
    }
  }
  return product;
}

// `value` as a polynomial in the pattern's input, however its terms are grouped.
std::optional<Cubic> match_cubic(Matcher& match, const Value* value, int depth = 6) {
  if (value == match.pattern.input) return Cubic{0, 1};
  if (const auto number = match.number(value)) return Cubic{*number};
  Node* node = value->producer();
  if (depth == 0 || !node || !node->is_any({"Add", "Mul", "Div", "Pow"})) return std::nullopt;
  match.take(node, node->op_type);
  auto left = match_cubic(match, node->input(0), depth - 1);
  const auto right = left ? match_cubic(match, node->input(1), depth - 1) : std::nullopt;
  if (!right) return std::nullopt;
  if (node->is("Mul")) return multiply(*left, *right);
  if (node->is("Add")) {
    for (size_t i = 0; i < left->size(); ++i) (*left)[i] += (*right)[i];
    return left;
  }
  const auto number = match.number(node->input(1));
  if (node->is("Div")) return number ? multiply(*left, {1 / *number}) : std::nullopt;
  const auto square = multiply(*left, *left);
  if (number == 3.0 && square) return multiply(*square, *left);
  return number == 2.0 ? square : std::nullopt;
}

// Follows `value` through its products with ½ and with x, in any order, and sets the pattern's input and output.
bool match_gelu_factors(Matcher& match, Value* value, bool any_gain) {
  const auto is_half = [&](const Value* factor) {
    return any_gain ? factor->constant.has_value() : match.number(factor) == 0.5;
  };
  bool halved = false;
  while (!halved || !match.pattern.input) {
    const Node* product = match.reader(value, "Mul");
    if (!product) return false;
    Value* factor = other_input(*product, value);
    value = product->output();
    if (!halved && is_half(factor)) {
      halved = true;
      continue;
    }
    if (match.pattern.input) return false;
    match.pattern.input = factor;
    Node* half = factor->sole_reader() ? factor->producer() : nullptr;
    for (size_t side = 0; side < 2 && !halved && half && half->is("Mul"); ++side) {
      halved = is_half(half->input(side));
      if (halved) match.pattern.input = match.take(half, "Mul")->input(1 - side);
    }
  }
  match.pattern.output = value;
  return true;
}

// ½·x·(1 + erf(x / √2)), or ½·x·(1 + tanh(√(2/π)·(x + 0.044715·x³))).
std::optional<Pattern> match_gelu(Node& curve, bool any_gain) {
  const double slope = std::sqrt(2 / M_PI);
  const Cubic expected = curve.is("Erf") ? Cubic{0, M_SQRT1_2} : Cubic{0, slope, 0, slope * 0.044715};
  Matcher match;
  match.pattern.kind = curve.is("Erf") ? Kind::gelu : Kind::gelu_tanh;
  const Node* sum = match.take(&curve, curve.op_type) ? match.reader(curve.output(), "Add") : nullptr;
  if (!sum || match.number(other_input(*sum, curve.output())) != 1.0) return std::nullopt;
  const auto cubic =
      match_gelu_factors(match, sum->output(), any_gain) ? match_cubic(match, curve.input(0)) : std::nullopt;
  const bool matches = cubic && std::equal(cubic->begin(), cubic->end(), expected.begin(), is_close);
  return matches && match.is_closed() ? std::optional(match.pattern) : std::nullopt;
}

}  // namespace

std::vector<Pattern> find_patterns(const Graph& graph, bool any_gain) {
  const std::vector<Node*> nodes = graph.all_nodes();
  std::vector<Pattern> found;
  for (Node* node : nodes) {
    std::optional<Pattern> pattern;
    if (node->is("ReduceMean")) pattern = match_normalization(*node);
    if (node->is_any({"Erf", "Tanh"})) pattern = match_gelu(*node, any_gain);
    if (pattern) found.push_back(std::move(*pattern));
  }

  // Of two that overlap, the first stays. The nodes are then listed again, in running order.
  std::vector<Pattern> patterns;
  std::unordered_map<const Node*, size_t> owners;
  for (Pattern& pattern : found) {
    const auto is_owned = [&](const Node* node) { return owners.contains(node); };
    if (std::any_of(pattern.nodes.begin(), pattern.nodes.end(), is_owned)) continue;
    for (const Node* node : pattern.nodes) owners[node] = patterns.size();
    pattern.nodes.clear();
    patterns.push_back(std::move(pattern));
  }
  for (Node* node : nodes) {
    if (const auto owner = owners.find(node); owner != owners.end()) patterns[owner->second].nodes.push_back(node);
  }
  return patterns;
}

std::optional<RowScaling> find_row_scaling(const Node& node) {
  const auto made_by = [](const Value* value, std::string_view op_type) {
    return value && value->producer() && value->producer()->is(op_type) ? value->producer() : nullptr;
  };
  const Node* floor = node.is("Div") ? made_by(node.input(1), "Max") : nullptr;
  const Node* peak = floor && scalar_constant(floor->input(1)) > 0.0 ? made_by(floor->input(0), "ReduceMax") : nullptr;
  if (!peak || peak->integer("keepdims", 1) == 0) return std::nullopt;
  if (peak->input(0) == node.input(0)) return RowScaling{false};
  const Node* magnitudes = made_by(peak->input(0), "Abs");
  return magnitudes && magnitudes->input(0) == node.input(0) ? std::optional(RowScaling{true}) : std::nullopt;
}

}  // namespace mpconvert
