#include "kernels/recurrent/gates.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/recurrent/gates.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// These build on highway.h.
#include <hwy/contrib/algo/transform-inl.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

void sigmoid_gate(float* values, int64_t count) {
  hn::Transform(hn::ScalableTag<float>(), values, count, [](auto floats, auto x) HWY_ATTR {
    const auto one = hn::Set(floats, 1);
    const auto y = hn::Div(one, hn::Add(one, hn::Exp(floats, hn::Min(hn::Neg(x), hn::Set(floats, 80)))));
    return hn::IfThenElse(hn::IsNaN(x), x, y);
  });
}

void tanh_gate(float* values, int64_t count) {
  hn::Transform(hn::ScalableTag<float>(), values, count,
                [](auto floats, auto x) HWY_ATTR { return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(floats, x)); });
}

}  // namespace
}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {
namespace {

HWY_EXPORT(sigmoid_gate);
HWY_EXPORT(tanh_gate);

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
    {"sigmoid", 0, {[](float* values, int64_t count, float, float) { HWY_DYNAMIC_DISPATCH(sigmoid_gate)(values, count); }}},
    {"tanh", 0, {[](float* values, int64_t count, float, float) { HWY_DYNAMIC_DISPATCH(tanh_gate)(values, count); }}},
    {"relu", 0, {each<[](float x, float, float) { return std::max(x, 0.F); }>}},
    {"softsign", 0, {each<[](float x, float, float) { return x / (1 + std::abs(x)); }>}},
    {"softplus", 0, {each<[](float x, float, float) { return std::max(x, 0.F) + std::log1p(std::exp(-std::abs(x))); }>}},
    {"leakyrelu", 1, {each<[](float x, float a, float) { return x < 0 ? a * x : x; }>, 0.01F}},
    {"thresholdedrelu", 1, {each<[](float x, float a, float) { return x <= a ? 0 : x; }>, 1}},
    {"elu", 1, {each<[](float x, float a, float) { return x < 0 ? a * std::expm1(x) : x; }>, 1}},
    {"affine", 2, {each<[](float x, float a, float b) { return a * x + b; }>, 1, 0}},
    {"scaledtanh", 2, {each<[](float x, float a, float b) { return a * std::tanh(b * x); }>, 1, 1}},
    {"hardsigmoid", 2, {each<[](float x, float a, float b) { return std::clamp(a * x + b, 0.F, 1.F); }>, 0.2F, 0.5F}},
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
#endif
