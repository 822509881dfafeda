// Before:  c = Conv(x, W, B)   y = BatchNormalization(c, …)        After:  y = Conv(x, W·scale, B·scale + shift)
//
// The same for ConvTranspose and Gemm, and for a Mul, Div, Add or Sub by a constant for each channel. Nothing else may
// read c. W must be an fp32 constant and, if it is to be scaled, this node's alone.
#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/hash.h"
#include "graph/linear_layer.h"
#include "passes/simplify/rewrites.h"

namespace mpconvert {
namespace {

struct Affine {
  std::vector<double> scale, shift;
};

const Weight* fp32_constant(const Value* value) {
  return value && value->constant && !value->is_input() && value->dtype() == DType::fp32 ? &*value->constant : nullptr;
}

// A number for each channel, if `value` is a constant that varies along axis 1 alone once it is broadcast to `rank`.
std::optional<std::vector<double>> per_channel(const Value* value, size_t rank, int64_t channels) {
  const Weight* weight = fp32_constant(value);
  if (!weight || weight->shape().size() > rank) return std::nullopt;
  Shape shape = weight->shape();
  shape.insert(shape.begin(), rank - shape.size(), 1);
  if (weight->size() != shape[1] || (shape[1] != 1 && shape[1] != channels)) return std::nullopt;
  const std::vector<float> numbers = to_floats(weight->load());
  return shape[1] == 1 ? std::vector<double>(channels, numbers[0])
                       : std::vector<double>(numbers.begin(), numbers.end());
}

std::optional<Affine> batch_norm_affine(const Node& node, int64_t channels) {
  const auto& outputs = node.outputs();
  const bool training = node.integer("training_mode", 0) != 0 ||
                        std::any_of(outputs.begin() + 1, outputs.end(), [](const Value* output) { return output; });
  const auto gain = per_channel(node.input(1), 2, channels), bias = per_channel(node.input(2), 2, channels);
  const auto mean = per_channel(node.input(3), 2, channels), variance = per_channel(node.input(4), 2, channels);
  if (training || node.integer("spatial", 1) != 1 || !gain || !bias || !mean || !variance) return std::nullopt;
  Affine affine{*gain, *bias};
  for (int64_t c = 0; c < channels; ++c) {
    affine.scale[c] /= std::sqrt((*variance)[c] + node.real("epsilon", 1e-5F));
    affine.shift[c] -= (*mean)[c] * affine.scale[c];
  }
  return affine;
}

// What `node` does to each channel of `input`.
std::optional<Affine> affine_of(const Node& node, const Value* input, int64_t channels, size_t rank) {
  const bool first = node.input(0) == input;
  if (node.is("BatchNormalization") && first) return batch_norm_affine(node, channels);
  if (!node.is_any({"Mul", "Add", "Sub"}) && !(node.is("Div") && first)) return std::nullopt;
  const auto operand = per_channel(node.input(first ? 1 : 0), rank, channels);
  if (!operand) return std::nullopt;
  const double sign = node.is("Sub") ? -1 : 1;
  Affine affine;
  for (const double number : *operand) {
    const bool scales = node.is_any({"Mul", "Div"});
    affine.scale.push_back(scales ? (node.is("Div") ? 1 / number : number) : (first ? 1 : sign));
    affine.shift.push_back(scales ? 0 : (first ? sign * number : number));
  }
  return affine;
}

Weight scaled_weight(const Weight& weight, const WeightMatrix& matrix, const std::vector<float>& scales) {
  const auto produce = [weight, matrix, scales] {
    const Tensor original = weight.load();
    Tensor scaled(DType::fp32, weight.shape());
    const float* in = original.data<float>();
    float* out = scaled.mutable_data<float>();
    for (int64_t column = 0; column < matrix.columns(); column += matrix.inner) {
      for (int64_t channel = 0; channel < matrix.channels; ++channel) {
        const float scale = scales[matrix.output_of(channel, column)];
        for (int64_t i = 0; i < matrix.inner; ++i) *out++ = *in++ * scale;
      }
    }
    return scaled;
  };
  const std::string_view bytes(reinterpret_cast<const char*>(scales.data()), scales.size() * sizeof(float));
  return Weight::deferred(DType::fp32, weight.shape(), produce, mix(mix(weight.id(), "channel scales"), bytes));
}

// Folds the only reader of the linear layer's result into it.
bool fold_reader(Node& linear) {
  Node* reader = linear.output() ? linear.output()->sole_reader() : nullptr;
  const std::optional<LinearLayer> layer = fp32_constant(linear.input(1)) ? find_linear_layer(linear) : std::nullopt;
  if (!layer || !layer->weight || !layer->weight->axis || !reader || &reader->graph() != &linear.graph() ||
      !reader->output())
    return false;
  const WeightMatrix& matrix = layer->weight->matrix;
  const int64_t channels = matrix.outputs();
  const auto affine = affine_of(*reader, linear.output(), channels, linear.constant_input(1)->shape().size());
  Value *weight = linear.input(1), *old_bias = linear.input(2);
  const auto bias = old_bias ? per_channel(old_bias, 2, channels) : std::vector<double>(channels);
  if (!affine || !bias) return false;

  const std::vector<float> scales(affine->scale.begin(), affine->scale.end());
  std::vector<float> new_bias;
  for (int64_t c = 0; c < channels; ++c) {
    new_bias.push_back(static_cast<float>((*bias)[c] * linear.real("beta", 1) * affine->scale[c] + affine->shift[c]));
    if (!std::isfinite(scales[c]) || !std::isfinite(new_bias[c])) return false;
  }
  if (std::any_of(scales.begin(), scales.end(), [](float scale) { return scale != 1; })) {
    if (weight->uses().size() > 1 || weight->is_output()) return false;
    weight->set_constant(scaled_weight(*weight->constant, matrix, scales));
  }
  if (old_bias && old_bias->uses().size() == 1 && !old_bias->is_output()) {
    old_bias->set_constant(Tensor::vector(new_bias));
  } else if (old_bias || std::any_of(new_bias.begin(), new_bias.end(), [](float shift) { return shift != 0; })) {
    linear.set_input(2, linear.graph().add_constant(weight->name + "_bias", Tensor::vector(new_bias)));
  }
  linear.attributes.erase("beta");
  linear.set_output(0, reader->output());
  linear.graph().erase(reader);
  return true;
}

}  // namespace

size_t fold_channel_scales(Model& model) {
  // Each fold wraps the weight in another recipe, so a very long chain is left unfinished.
  constexpr size_t kLongestChain = 16;
  size_t count = 0;
  for (Node* node : model.graph->all_nodes()) {
    if (!has_trait(*node, kConvolution) && !node->is("Gemm")) continue;
    for (size_t length = 0; length < kLongestChain && fold_reader(*node); ++length) ++count;
  }
  return count;
}

}  // namespace mpconvert
