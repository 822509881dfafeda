#include "passes/half/scale_algebra.h"

#include "graph/traits.h"

namespace mpconvert {

ScaleLaw scale_law(const Node& node) {
  if (has_trait(node, kConvolution | kMatMulOrGemm) || node.is("Mul")) return ScaleLaw::product;
  if (node.is("Div")) return ScaleLaw::quotient;
  const bool one_output = !node.output(1) && !node.output(2);
  if (node.is("BatchNormalization") && one_output) return ScaleLaw::affine;
  if (has_trait(node, kScaleInvariant) && one_output) return ScaleLaw::normalizing;
  // Attributes that hold a value would have to be scaled too.
  if (node.has("min") || node.has("max") || node.has("value") || node.real("extrapolation_value", 0) != 0)
    return ScaleLaw::none;
  if (node.is("Cast") && is_compute_float(node.input(0)->dtype()) && node.output() &&
      is_compute_float(node.output()->dtype())) {
    return ScaleLaw::homogeneous;
  }
  return has_trait(node, kHomogeneous) ? ScaleLaw::homogeneous : ScaleLaw::none;
}

bool shares_scale(const Node& node, size_t input) {
  const Value* value = node.input(input);
  return value && is_compute_float(value->dtype()) && (input == 0 || !has_trait(node, kPiecewiseLinear | kResizes));
}

NodeExponents node_exponents(const Node& node, const Plan& plan) {
  NodeExponents exponents{std::vector<int>(node.inputs().size())};
  if (plan.scale_exponents.empty()) return exponents;
  const auto planned = [&](const Value* value) {
    const auto found =
        value && !value->constant ? plan.scale_exponents.find(value->origin_name()) : plan.scale_exponents.end();
    return found == plan.scale_exponents.end() ? 0 : found->second;
  };
  std::vector<int>& in = exponents.inputs;
  int& out = exponents.output;
  switch (const ScaleLaw law = scale_law(node)) {
    case ScaleLaw::none:
      break;
    case ScaleLaw::homogeneous:
      out = planned(node.output());
      for (size_t i = in.size(); i-- > 0;) {
        if (shares_scale(node, i) && !node.constant_input(i)) out = planned(node.input(i));
      }
      for (size_t i = 0; i < in.size(); ++i) in[i] = shares_scale(node, i) ? out : 0;
      break;
    case ScaleLaw::product:
    case ScaleLaw::quotient: {
      const int sign = law == ScaleLaw::product ? 1 : -1;
      in[0] = planned(node.input(0));
      in[1] = planned(node.input(1));
      out = planned(node.output());
      const bool second_adapts = node.constant_input(1) || (!node.constant_input(0) && in[0] == 0 && in[1] != 0);
      const int missing = out - in[0] - sign * in[1];
      in[second_adapts] += second_adapts ? sign * missing : missing;
      if (in.size() > 2) in[2] = out;
      break;
    }
    case ScaleLaw::affine:
      in[0] = in[3] = planned(node.input(0));
      in[2] = out = planned(node.output());
      in[1] = out - in[0];
      break;
    case ScaleLaw::normalizing:
      in[0] = planned(node.input(0));
      break;
  }
  return exponents;
}

}  // namespace mpconvert
