// Arithmetic with broadcasting, activations and the other functions of one element.
#include <limits>
#include <numbers>

#include "gradients/rule.h"
#include "graph/edit.h"
#include "graph/schema.h"

namespace mpconvert {
namespace {

void vjp_sum(Vjp& v) {
  const size_t count = v.node.inputs().size();
  const Term gradient = v.gradient() * (v.node.is("Mean") ? 1 / static_cast<float>(count) : 1);
  for (size_t index = 0; index < count; ++index) v.add_broadcast(index, gradient);
}

void vjp_subtract(Vjp& v) {
  v.add_broadcast(0, v.gradient());
  if (v.wants(1)) v.add_broadcast(1, -v.gradient());
}

void vjp_multiply(Vjp& v) {
  for (const size_t index : {0, 1}) {
    if (v.wants(index)) v.add_broadcast(index, v.gradient() * v.input(1 - index));
  }
}

void vjp_divide(Vjp& v) {
  Term quotient = v.gradient() / v.input(1);
  if (scalar_constant(v.node.input(1)).value_or(0) == 0) quotient = finite_part(quotient);
  v.add_broadcast(0, quotient);
  if (v.wants(1)) v.add_broadcast(1, finite_part(-quotient * v.input(0) / v.input(1)));
}

void vjp_power(Vjp& v) {
  const Term base = v.input(0), exponent = as_float(v.input(1));
  if (v.wants(0)) {
    const bool squares = scalar_constant(v.node.input(1)) == 2;
    v.add_broadcast(0, v.gradient() * exponent * (squares ? base : finite_part(emit("Pow", {base, exponent - 1}))));
  }
  if (v.wants(1)) {
    const Term real = as_float(base);
    v.add_broadcast(1, v.gradient() * finite_part(emit("Pow", {real, exponent}) * emit("Log", {real})));
  }
}

// A tie goes to the first.
void vjp_extremum(Vjp& v) {
  Term rest = v.gradient();
  for (size_t index = 0; index + 1 < v.node.inputs().size(); ++index) {
    const Term part = masked(is_equal(v.input(index), v.output()), rest);
    v.add_broadcast(index, part);
    rest = rest - part;
  }
  v.add_broadcast(v.node.inputs().size() - 1, rest);
}

// 1 strictly between the bounds, else 0.
Term is_between(Term x, Term low, Term high) { return heaviside(x - low) * heaviside(high - x); }
Term is_between(Term x, float low, float high) { return is_between(x, x.number(low), x.number(high)); }

void vjp_clip(Vjp& v) {
  constexpr float kHighest = std::numeric_limits<float>::max();
  const Term y = as_float(v.output());
  const auto bound = [&](size_t input, std::string_view attribute, float fallback) {
    if (!v.node.input(input)) return y.number(v.node.real(attribute, fallback));
    if (v.wants(input)) v.add_broadcast(input, masked(is_equal(y, v.input(input)), v.gradient()));
    return v.input(input);
  };
  const Term low = bound(1, "min", -kHighest), high = bound(2, "max", kHighest);
  v.chain(is_between(y, low, high));
}

void vjp_where(Vjp& v) {
  const Term chosen = masked(v.input(0), v.gradient());
  v.add_broadcast(1, chosen);
  if (v.wants(2)) v.add_broadcast(2, v.gradient() - chosen);
}

// `above` where x > 0, else `below`.
Term by_sign(Term x, Term above, Term below) {
  const Term positive = heaviside(x);
  return positive * above + (1 - positive) * below;
}

void vjp_prelu(Vjp& v) {
  const Term x = v.input();
  if (v.wants(0)) v.add_broadcast(0, v.gradient() * by_sign(x, x.number(1), v.input(1)));
  if (v.wants(1)) v.add_broadcast(1, v.gradient() * emit("Min", {x, x.number(0)}));
}

Term square(Term x) { return x * x; }
Term inverse_root(Term x) { return finite_part(1 / emit("Sqrt", {x})); }

// Of Elu, where the exponential of x times `rate` is multiplied by `factor`.
Term elu_slope(Term x, float factor, float rate = 1) {
  return by_sign(x, x.number(1), emit("Exp", {emit("Min", {x, x.number(0)}) * rate}) * factor);
}

// Of x * sigmoid(u), given u and x * du/dx.
Term gated_slope(Term u, Term x_times_slope) {
  const Term gate = emit("Sigmoid", {u});
  return gate + gate * (1 - gate) * x_times_slope;
}

Term swish_slope(Term x, float alpha) { return gated_slope(x * alpha, x * alpha); }

Term erf_slope(Term x) { return emit("Exp", {-square(x)}) * (2 * std::numbers::inv_sqrtpi_v<float>); }

Term gelu_slope(Term x, bool by_tanh) {
  constexpr float kCubic = 0.044715F, kRootTwo = std::numbers::sqrt2_v<float>;  // as ONNX defines Gelu
  if (!by_tanh) {
    const Term scaled = x * (1 / kRootTwo);
    return (emit("Erf", {scaled}) + 1 + scaled * erf_slope(scaled)) * 0.5F;
  }
  const Term linear = x * (2 * kRootTwo * std::numbers::inv_sqrtpi_v<float>), cubic = linear * square(x) * kCubic;
  return gated_slope(linear + cubic, linear + cubic * 3);
}

template <bool kByTanh>
void vjp_biased_gelu(Vjp& v) {
  const Term gradient = v.gradient() * gelu_slope(v.input(0) + v.input(1), kByTanh);
  for (const size_t index : {0, 1}) v.add_broadcast(index, gradient);
}

Term mish_slope(Term x) {
  const Term gate = emit("Tanh", {emit("Softplus", {x})});
  return gate + x * (1 - square(gate)) * emit("Sigmoid", {x});
}

// The derivative, from the input x or the output y.
#define OF_X(slope)           \
  [](Vjp& v) {                \
    const Term x = v.input(); \
    v.chain(slope);           \
  },                          \
      kReadsInputs
#define OF_Y(slope)            \
  [](Vjp& v) {                 \
    const Term y = v.output(); \
    v.chain(slope);            \
  },                           \
      kReadsOutputs

constexpr Rule kElementwiseRules[] = {
    {"Add Sum Mean", vjp_sum},
    {"Sub", vjp_subtract},
    {"Mul", vjp_multiply, kReadsOtherInputs},
    {"Div", vjp_divide, kReadsOtherInputs | kReadsLaterInputs},
    {"Pow", vjp_power, kReadsInputs},
    {"Min Max", vjp_extremum, kReadsInputs | kReadsOutputs},
    {"Clip", vjp_clip, kReadsLaterInputs | kReadsOutputs},
    {"Where", vjp_where},
    {"PRelu", vjp_prelu, kReadsInputs},
    {"Neg", [](Vjp& v) { v.add(0, -v.gradient()); }},
    // Rounding is passed straight through: on average, it passes a small error on.
    {"Cast CastLike Ceil Floor Round", [](Vjp& v) { v.add(0, v.gradient()); }},
    {"Mod", [](Vjp& v) { v.add_broadcast(0, v.gradient()); }, 0, kAllButFirst},
    {"Sign Hardmax", [](Vjp&) {}},

    {"Abs", OF_X(heaviside(x) - heaviside(-x))},
    {"Reciprocal", OF_Y(finite_part(-square(y)))},
    {"Sqrt", OF_Y(finite_part(0.5F / y))},
    {"Exp", OF_Y(y)},
    {"Log", OF_X(finite_part(1 / x))},
    {"Erf", OF_X(erf_slope(x))},
    {"Sin", OF_X(emit("Cos", {x}))},
    {"Cos", OF_X(-emit("Sin", {x}))},
    {"Tan", OF_Y(square(y) + 1)},
    {"Asin", OF_X(inverse_root(1 - square(x)))},
    {"Acos", OF_X(-inverse_root(1 - square(x)))},
    {"Atan", OF_X(1 / (square(x) + 1))},
    {"Sinh", OF_X(emit("Cosh", {x}))},
    {"Cosh", OF_X(emit("Sinh", {x}))},
    {"Tanh", OF_Y(1 - square(y))},
    {"Asinh", OF_X(inverse_root(square(x) + 1))},
    {"Acosh", OF_X(inverse_root(square(x) - 1))},
    {"Atanh", OF_X(finite_part(1 / (1 - square(x))))},

    {"Relu", OF_Y(heaviside(y))},
    {"LeakyRelu", OF_X(by_sign(x, x.number(1), x.number(v.node.real("alpha", 0.01F))))},
    {"ThresholdedRelu", OF_X(heaviside(x - v.node.real("alpha", 1)))},
    {"Shrink", OF_X(heaviside(emit("Abs", {x}) - v.node.real("lambd", 0.5F)))},
    {"Elu", OF_X(elu_slope(x, v.node.real("alpha", 1)))},
    {"Celu", OF_X(elu_slope(x, 1, 1 / v.node.real("alpha", 1)))},
    {"Selu", OF_X(elu_slope(x, v.node.real("alpha", 1.67326319F)) * v.node.real("gamma", 1.05070102F))},
    {"Gelu", OF_X(gelu_slope(x, v.node.text("approximate", "none") == "tanh"))},
    {"Sigmoid", OF_Y((1 - y) * y)},
    {"Swish", OF_X(swish_slope(x, v.node.real("alpha", 1)))},
    {"HardSigmoid", OF_Y(is_between(y, 0, 1) * v.node.real("alpha", 0.2F))},
    {"HardSwish", OF_X(is_between(x, -3, 3) * (x * (1.F / 3) + 0.5F) + (1 - heaviside(3 - x)))},
    {"Softplus", OF_X(emit("Sigmoid", {x}))},
    {"Softsign", OF_Y(square(1 - emit("Abs", {y})))},
    {"Mish", OF_X(mish_slope(x))},

    {"Gelu BiasGelu", vjp_biased_gelu<false>, kReadsInputs, 0, kMicrosoftDomain},
    {"FastGelu", vjp_biased_gelu<true>, kReadsInputs, 0, kMicrosoftDomain},
    {"QuickGelu", OF_X(swish_slope(x, v.node.real("alpha", 1.702F))), 0, kMicrosoftDomain},
};
#undef OF_X
#undef OF_Y

}  // namespace

RuleRows elementwise_rules() { return kElementwiseRules; }

}  // namespace mpconvert
