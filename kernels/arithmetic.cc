// The element-wise operators whose output has their inputs' type: arithmetic, logic and activations.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/cast.h"
#include "graph/graph.h"
#include "kernels/bitwise.h"
#include "kernels/context.h"
#include "kernels/formula.h"

namespace mpconvert {
namespace {

using I = WideInteger;
__extension__ using WideUnsigned = unsigned __int128;
using enum VectorOp;

// Comparisons with NaN are false, so these pass it on.
double clamp(double x, double low, double high) { return std::min(std::max(x, low), high); }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }
double tanh_gelu(Arguments a) {
  return a.x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (a.x + 0.044715 * a.x * a.x * a.x)));
}

I wrapping_product(I x, I y) { return static_cast<I>(static_cast<WideUnsigned>(x) * static_cast<WideUnsigned>(y)); }
I divisor(I y) { return y != 0 ? y : throw InputError("integer division by zero"); }
I truncated_remainder(I x, I y) { return x % divisor(y); }
I floored_remainder(I x, I y) { return (truncated_remainder(x, y) + y) % y; }
I integer_power(I x, I y) {
  if (y < 0) return x == 1 || x == -1 ? (y % 2 ? x : 1) : 0;
  I result = 1;
  for (; y > 0; y /= 2, x = wrapping_product(x, x)) result = y % 2 ? wrapping_product(result, x) : result;
  return result;
}

struct Parameter {
  std::string_view attribute;
  float fallback = 0;
};

Formula unary(Setup& /*setup*/, const ElementFunction& function) { return {{function}}; }

Formula binary(Setup& setup, const ElementFunction& function) {
  if (setup.input_count() != 2) throw InputError("expected 2 inputs, found ", setup.input_count());
  return {{function, 0, 1}};
}

Formula variadic(Setup& setup, const ElementFunction& function) {
  const size_t count = setup.input_count();
  if (count == 1) return {{element_function("Identity")}};
  Formula formula;
  for (size_t index = 1; index < count; ++index)
    formula.push_back({function, index == 1 ? 0 : count + index - 2, index});
  return formula;
}

Formula mean(Setup& setup, const ElementFunction& function) {
  Formula formula = variadic(setup, function);
  const size_t sum = setup.input_count() + formula.size() - 1;
  const auto count = static_cast<float>(setup.input_count());
  formula.push_back({{.real = [](Arguments a) { return a.x / a.alpha; }, .alpha = count}, sum, sum});
  return formula;
}

// The bounds are attributes before opset 11, and optional inputs since.
Formula clip_bounds(Setup& setup, const ElementFunction& function) {
  if (setup.opset() < 11) return {{function}};
  Formula formula;
  if (setup.has_input(1)) formula.push_back({element_function("Max"), 0, 1});
  if (setup.has_input(2)) formula.push_back({element_function("Min"), formula.empty() ? 0 : setup.input_count(), 2});
  return formula.empty() ? Formula{{element_function("Identity")}} : formula;
}

Formula modulo(Setup& setup, const ElementFunction& function) {
  const ElementFunction truncated = {[](Arguments a) { return std::fmod(a.x, a.y); }, none, truncated_remainder};
  return binary(setup, setup.integer("fmod", 0) ? truncated : function);
}

Formula bit_shift(Setup& setup, const ElementFunction& left) {
  const ElementFunction right = {.integer = [](I x, I y) { return y < 0 || y > 63 ? 0 : x >> y; }};
  return binary(setup, setup.choice("direction", {"LEFT", "RIGHT"}) ? right : left);
}

Formula gelu_form(Setup& setup, const ElementFunction& exact) {
  return {{setup.choice("approximate", {"none", "tanh"}) ? ElementFunction{tanh_gelu, gelu_tanh} : exact}};
}

struct Definition {
  std::string_view name;
  Formula (*form)(Setup&, const ElementFunction&);
  ElementFunction function;
  Parameter alpha, beta;
};

#define REAL(expression) [](Arguments a) -> double { return expression; }
#define INTEGER(expression) [](I x, [[maybe_unused]] I y) -> I { return expression; }
constexpr float kHighest = std::numeric_limits<float>::max();
constexpr ElementFunction kAdd = {REAL(a.x + a.y), add, INTEGER(x + y)};

// clang-format off
constexpr Definition kDefinitions[] = {
    {"Add", binary, kAdd},
    {"Sub", binary, {REAL(a.x - a.y), subtract, INTEGER(x - y)}},
    {"Mul", binary, {REAL(a.x * a.y), multiply, wrapping_product}},
    {"Div", binary, {REAL(a.x / a.y), divide, INTEGER(x / divisor(y))}},
    {"Pow", binary, {REAL(std::pow(a.x, a.y)), power, integer_power}},
    {"Mod", modulo, {REAL(a.x - std::floor(a.x / a.y) * a.y), none, floored_remainder}},
    {"PRelu", binary, {REAL(a.x < 0 ? a.x * a.y : a.x), prelu, INTEGER(x < 0 ? x * y : x)}},
    {"Sum", variadic, kAdd},
    {"Mean", mean, kAdd},
    {"Min", variadic, {REAL(std::isnan(a.y) ? a.y : std::min(a.x, a.y)), minimum, INTEGER(std::min(x, y))}},
    {"Max", variadic, {REAL(std::isnan(a.y) ? a.y : std::max(a.x, a.y)), maximum, INTEGER(std::max(x, y))}},
    {"Clip", clip_bounds, {REAL(clamp(a.x, a.alpha, a.beta)), clip}, {"min", -kHighest}, {"max", kHighest}},

    {"And", binary, {.integer = INTEGER(x & y)}},
    {"Or", binary, {.integer = INTEGER(x | y)}},
    {"Xor", binary, {.integer = INTEGER(x ^ y)}},
    {"Not", unary, {.integer = INTEGER(!x)}},
    {"BitwiseAnd", binary, {.integer = INTEGER(x & y)}},
    {"BitwiseOr", binary, {.integer = INTEGER(x | y)}},
    {"BitwiseXor", binary, {.integer = INTEGER(x ^ y)}},
    {"BitwiseNot", unary, {.integer = INTEGER(~x)}},
    {"BitShift", bit_shift, {.integer = INTEGER(y < 0 || y > 63 ? 0 : x << y)}},

    {"Abs", unary, {REAL(std::fabs(a.x)), abs, INTEGER(x < 0 ? -x : x)}},
    {"Neg", unary, {REAL(-a.x), negate, INTEGER(-x)}},
    {"Sign", unary, {REAL(a.x > 0 ? 1 : a.x < 0 ? -1 : a.x), none, INTEGER((x > 0) - (x < 0))}},
    {"Reciprocal", unary, {REAL(1 / a.x), reciprocal}},
    {"Sqrt", unary, {REAL(std::sqrt(a.x)), sqrt}},
    {"Floor", unary, {REAL(std::floor(a.x)), floor}},
    {"Ceil", unary, {REAL(std::ceil(a.x))}},
    {"Round", unary, {REAL(std::nearbyint(a.x)), round}},
    {"Exp", unary, {REAL(std::exp(a.x)), exp}},
    {"Log", unary, {REAL(std::log(a.x))}},
    {"Erf", unary, {REAL(std::erf(a.x)), erf}},
    {"Sin", unary, {REAL(std::sin(a.x))}},
    {"Cos", unary, {REAL(std::cos(a.x))}},
    {"Tan", unary, {REAL(std::tan(a.x))}},
    {"Asin", unary, {REAL(std::asin(a.x))}},
    {"Acos", unary, {REAL(std::acos(a.x))}},
    {"Atan", unary, {REAL(std::atan(a.x))}},
    {"Sinh", unary, {REAL(std::sinh(a.x))}},
    {"Cosh", unary, {REAL(std::cosh(a.x))}},
    {"Tanh", unary, {REAL(std::tanh(a.x)), tanh}},
    {"Asinh", unary, {REAL(std::asinh(a.x))}},
    {"Acosh", unary, {REAL(std::acosh(a.x))}},
    {"Atanh", unary, {REAL(std::atanh(a.x))}},

    {"Relu", unary, {REAL(std::max(a.x, 0.0)), relu, INTEGER(x < 0 ? 0 : x)}},
    {"LeakyRelu", unary, {REAL(a.x < 0 ? a.x * a.alpha : a.x), leaky_relu}, {"alpha", 0.01F}},
    {"ThresholdedRelu", unary, {REAL(a.x > a.alpha ? a.x : 0)}, {"alpha", 1}},
    {"Elu", unary, {REAL(a.x < 0 ? a.alpha * std::expm1(a.x) : a.x)}, {"alpha", 1}},
    {"Celu", unary, {REAL(a.x < 0 ? a.alpha * std::expm1(a.x / a.alpha) : a.x)}, {"alpha", 1}},
    {"Selu", unary, {REAL(a.beta * (a.x < 0 ? a.alpha * std::expm1(a.x) : a.x))},
     {"alpha", 1.67326319F}, {"gamma", 1.05070102F}},
    {"Gelu", gelu_form, {REAL(a.x / 2 * std::erfc(-a.x / std::numbers::sqrt2)), gelu}},
    {"Sigmoid", unary, {REAL(logistic(a.x)), sigmoid}},
    {"Swish", unary, {REAL(a.x * logistic(a.alpha * a.x)), swish}, {"alpha", 1}},
    {"HardSigmoid", unary, {REAL(clamp(a.alpha * a.x + a.beta, 0, 1)), hard_sigmoid}, {"alpha", 0.2F}, {"beta", 0.5F}},
    {"HardSwish", unary, {REAL(a.x * clamp(a.x / 6 + 0.5, 0, 1)), hard_swish}},
    {"Softplus", unary, {REAL(softplus(a.x))}},
    {"Softsign", unary, {REAL(a.x / (1 + std::fabs(a.x)))}},
    {"Mish", unary, {REAL(a.x * std::tanh(softplus(a.x)))}},
    {"Shrink", unary, {REAL(a.x < -a.alpha ? a.x + a.beta : a.x > a.alpha ? a.x - a.beta : 0)},
     {"lambd", 0.5F}, {"bias", 0}},
};
// clang-format on
constexpr ElementFunction kIdentity = {REAL(a.x), copy, INTEGER(x)};
#undef REAL
#undef INTEGER

const Definition* find_definition(std::string_view op_type) {
  const auto* found = std::find_if(std::begin(kDefinitions), std::end(kDefinitions),
                                   [&](const Definition& definition) { return definition.name == op_type; });
  return found == std::end(kDefinitions) ? nullptr : found;
}

Kernel make_arithmetic(Setup& setup) {
  if (setup.input_count() == 0) throw InputError("input 0 is missing");
  if (Kernel on_bytes = bitwise_byte_kernel(setup)) return on_bytes;
  return [formula = formula_of(setup), mixes_types = setup.node().is("Pow")](Call& call) {
    const DType dtype = call.input(0).dtype();
    if (mixes_types && call.input(1).dtype() != dtype) {
      const DType common = is_float(dtype) ? dtype : is_float(call.input(1).dtype()) ? DType::fp64 : DType::int64;
      Datum pair[] = {{cast(call.input(0), common)}, {cast(call.input(1), common)}};
      return call.set(0, cast(evaluate(formula, pair, call.context->reference), dtype));
    }
    call.set(0, evaluate(formula, call.inputs, call.context->reference));
  };
}

constexpr auto kRows = [] {
  std::array<Operator, std::size(kDefinitions)> rows{};
  for (size_t index = 0; index < rows.size(); ++index) {
    rows[index] = {kDefinitions[index].name, make_arithmetic};
  }
  return rows;
}();

}  // namespace

const ElementFunction& element_function(std::string_view op_type) {
  if (op_type == "Identity") return kIdentity;
  const Definition* definition = find_definition(op_type);
  if (!definition) throw InternalError(op_type, " is no element-wise function");
  return definition->function;
}

Formula formula_of(Setup& setup) {
  const Definition* definition = setup.node().domain.empty() ? find_definition(setup.node().op_type) : nullptr;
  if (!definition) return {};
  const auto read = [&](const Parameter& parameter) {
    return parameter.attribute.empty() ? 0 : setup.real(parameter.attribute, parameter.fallback);
  };
  ElementFunction function = definition->function;
  function.alpha = read(definition->alpha);
  function.beta = read(definition->beta);
  return definition->form(setup, function);
}

OperatorRows arithmetic_operators() { return kRows; }

}  // namespace mpconvert
