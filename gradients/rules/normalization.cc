// Softmax and the normalizations.
#include "gradients/rules/normalization.h"

#include "gradients/rule.h"
#include "graph/schema.h"

namespace mpconvert {
namespace {

constexpr float kOnnxEpsilon = 1e-5F, kSkipEpsilon = 1e-12F;  // the operators' defaults

// Before opset 13, all axes from `axis` on count as one.
Shape softmax_axes(const Vjp& v) {
  return v.opset() < 13 ? axis_range(v.axis(1), v.rank()) : axis_range(v.axis(-1), v.axis(-1) + 1);
}

void vjp_log_softmax(Vjp& v) {
  v.add(0, v.gradient() - emit("Exp", {v.output()}) * sum_over(v.gradient(), softmax_axes(v)));
}

// x over its root mean square along some axes, after its mean is taken off if `centered`.
class Standardized {
 public:
  Standardized(Term x, Shape axes, float epsilon, bool centered) : axes_(std::move(axes)), centered_(centered) {
    const Term deviation = centered ? x - mean_over(x, axes_) : x;
    factor_ = finite_part(1 / emit("Sqrt", {mean_over(deviation * deviation, axes_) + epsilon}));
    result = deviation * factor_;
  }

  Term input_gradient(Term gradient) const {
    const Term along_result = mean_over(gradient * result, axes_),
               mean = centered_ ? mean_over(gradient, axes_) : Term();
    return (gradient - result * along_result - mean) * factor_;
  }

  Term result;

 private:
  Shape axes_;
  bool centered_;
  Term factor_;
};

void vjp_layer_normalization(Vjp& v) {
  if (v.gradient(1) || v.gradient(2)) throw UnsupportedError("the outputs for training");
  const Standardized x(v.input(), axis_range(v.axis(-1), v.rank()), v.node.real("epsilon", kOnnxEpsilon),
                       v.node.is("LayerNormalization"));
  v.add(0, x.input_gradient(v.gradient() * v.input(1)));
  if (v.wants(1)) v.add_broadcast(1, v.gradient() * x.result);
  v.add_broadcast(2, v.gradient());
}

template <bool kCentered>
void vjp_skip_normalization(Vjp& v) {
  constexpr size_t kGain = 2, kBias = kCentered ? 4 : 3, kSum = 3;
  Term gradient = v.gradient(kSum);
  if (v.gradient()) {
    const Standardized sum(v.input(0) + v.input(1) + v.input(kBias), {-1}, v.node.real("epsilon", kSkipEpsilon),
                           kCentered);
    gradient = gradient + sum.input_gradient(v.gradient() * v.input(kGain));
  }
  for (const size_t index : {size_t{0}, size_t{1}, kBias}) v.add_broadcast(index, gradient);
}

// Also InstanceNormalization, which has a group for each channel. Before opset 21, gains are those of groups.
void vjp_group_normalization(Vjp& v) {
  const int64_t batch = v.shape()[0];
  const Shape groups = {batch, v.node.integer("num_groups", v.shape()[1]), -1};
  const Standardized x(reshape(v.input(), groups), {2}, v.node.real("epsilon", kOnnxEpsilon), true);
  const Term scaled = reshape(v.gradient(), {batch, element_count(v.shape(1)), -1}) * reshape(v.input(1), {-1, 1});
  v.add(0, reshape(x.input_gradient(reshape(scaled, groups)), v.shape()));
}

void vjp_batch_normalization(Vjp& v) {
  constexpr size_t kVariance = 4;
  if (v.node.integer("training_mode", 0) || v.node.output(1)) throw UnsupportedError("training mode");
  const Term factor = v.input(1) / emit("Sqrt", {v.input(kVariance) + v.node.real("epsilon", kOnnxEpsilon)});
  v.chain(v.rank(1) == 1 && v.rank() > 2 ? reshape(factor, along_axis(1, v.rank())) : factor);
}

void vjp_lp_normalization(Vjp& v) {
  const Shape axes = {v.node.integer("axis", -1)};
  const Term x = v.input(), y = v.output(), g = v.gradient();
  const bool is_l1 = v.node.integer("p", 2) == 1;
  const Term norm = emit(is_l1 ? "ReduceL1" : "ReduceL2", {x, x.integers(axes)});
  v.add(0, (g - (is_l1 ? emit("Sign", {x}) : y) * sum_over(g * y, axes)) * finite_part(1 / norm));
}

constexpr Rule kNormalizationRules[] = {
    {"Softmax", [](Vjp& v) { v.add(0, softmax_gradient(v.output(), v.gradient(), softmax_axes(v))); }, kReadsOutputs},
    {"LogSoftmax", vjp_log_softmax, kReadsOutputs},
    {"LayerNormalization RMSNormalization SimplifiedLayerNormalization", vjp_layer_normalization, kReadsInputs},
    {"GroupNormalization InstanceNormalization", vjp_group_normalization, kReadsInputs, kAllButFirst},
    {"BatchNormalization", vjp_batch_normalization, kReadsInputs, kAllButFirst},
    {"LpNormalization", vjp_lp_normalization, kReadsInputs | kReadsOutputs},
    {"SkipLayerNormalization", vjp_skip_normalization<true>, kReadsInputs, input_bits({2, 3}), kMicrosoftDomain},
    {"SkipSimplifiedLayerNormalization", vjp_skip_normalization<false>, kReadsInputs, input_bits({2}),
     kMicrosoftDomain},
};

}  // namespace

Term softmax_gradient(Term output, Term gradient, const Shape& axes) {
  return output * (gradient - sum_over(gradient * output, axes));
}

RuleRows normalization_rules() { return kNormalizationRules; }

}  // namespace mpconvert
