#include "kernels/recurrent/gates.h"

#include <algorithm>
#include <cmath>

#include "kernels/vector_math.h"

namespace mpconvert {
namespace {

template <VectorOp kOp>
void vectorized(float* values, int64_t count, float alpha, float beta) {
  apply_vector_op(kOp, values, nullptr, alpha, beta, values, count);
}

template <auto kFunction>
void each(float* values, int64_t count, float alpha, float beta) {
  for (int64_t i = 0; i < count; ++i) values[i] = kFunction(values[i], alpha, beta);
}

struct GateRow {
  std::string_view name;
  int parameters;  // how many of alpha and beta it takes
  GateFunction function;
};

// clang-format off
constexpr GateRow kGates[] = {
    {"sigmoid", 0, {vectorized<VectorOp::sigmoid>}},
    {"tanh", 0, {vectorized<VectorOp::tanh>}},
    {"relu", 0, {vectorized<VectorOp::relu>}},
    {"softsign", 0, {each<[](float x, float, float) { return x / (1 + std::abs(x)); }>}},
    {"softplus", 0, {each<[](float x, float, float) { return std::max(x, 0.F) + std::log1p(std::exp(-std::abs(x))); }>}},
    {"leakyrelu", 1, {vectorized<VectorOp::leaky_relu>, 0.01F}},
    {"thresholdedrelu", 1, {each<[](float x, float a, float) { return x <= a ? 0 : x; }>, 1}},
    {"elu", 1, {each<[](float x, float a, float) { return x < 0 ? a * std::expm1(x) : x; }>, 1}},
    {"affine", 2, {each<[](float x, float a, float b) { return a * x + b; }>, 1, 0}},
    {"scaledtanh", 2, {each<[](float x, float a, float b) { return a * std::tanh(b * x); }>, 1, 1}},
    {"hardsigmoid", 2, {vectorized<VectorOp::hard_sigmoid>, 0.2F, 0.5F}},
};
// clang-format on

}  // namespace

std::vector<GateFunction> read_gate_functions(Setup& setup, const std::vector<std::string>& defaults,
                                              int64_t directions) {
  std::vector<std::string> names = setup.texts("activations");
  const size_t count = defaults.size() * directions;
  if (!names.empty() && names.size() < count) throw InputError("activations must hold ", counted(count, "name"));
  while (names.size() < count) names.insert(names.end(), defaults.begin(), defaults.end());
  const std::vector<float> alphas = setup.reals("activation_alpha"), betas = setup.reals("activation_beta");
  auto alpha = alphas.begin(), beta = betas.begin();
  std::vector<GateFunction> functions;
  for (const std::string& name : names) {
    const auto* row = std::find_if(std::begin(kGates), std::end(kGates),
                                   [&](const GateRow& gate) { return gate.name == lower_case(name); });
    if (row == std::end(kGates)) throw UnsupportedError("activation ", quote(name));
    GateFunction& function = functions.emplace_back(row->function);
    if (row->parameters >= 1 && alpha != alphas.end()) function.alpha = *alpha++;
    if (row->parameters == 2 && beta != betas.end()) function.beta = *beta++;
  }
  return functions;
}

}  // namespace mpconvert
