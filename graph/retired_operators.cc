// The operators that ONNX had as experiments until opset 10, in standard ones. Their definitions are those of ONNX
// Runtime's CPU kernels, which still run them.
#include <algorithm>

#include "core/error.h"
#include "graph/opset_upgrades.h"

namespace mpconvert {
namespace {

using Rewriter = const NodeRewriter&;

Value* input_of(Rewriter r) {
  if (!r.node().input(0)) throw InputError(r.node(), " has no input");
  return r.node().input(0);
}

Value* attribute(Rewriter r, std::string_view name, float fallback) {
  return r.scalar_like(*input_of(r), r.node().real(name, fallback));
}

void affine(Rewriter r) {
  r.replace_with(
      {r.emit("Add", {r.emit_main("Mul", {input_of(r), attribute(r, "alpha", 1)}), attribute(r, "beta", 0)})});
}

void scale(Rewriter r) { r.replace_with({r.emit_main("Mul", {input_of(r), attribute(r, "scale", 1)})}); }

void image_scaler(Rewriter r) {
  const std::vector<float> bias = r.node().reals("bias");
  if (bias.empty()) return scale(r);
  Value* scaled = r.emit_main("Mul", {input_of(r), attribute(r, "scale", 1)});
  r.replace_with({r.emit("Add", {scaled, r.numbers_like(*input_of(r), Tensor::from({std::ssize(bias), 1, 1}, bias))})});
}

// alpha · f(beta · x)
void scaled_activation(Rewriter r) {
  Value* inner = r.emit("Mul", {input_of(r), attribute(r, "beta", 1)});
  Value* active = r.emit_main(r.node().is("ScaledTanh") ? "Tanh" : "Softplus", {inner});
  r.replace_with({r.emit("Mul", {active, attribute(r, "alpha", 1)})});
}

// `border` is left, top, right, bottom. `scale`, if given, is the result's height and width.
void crop(Rewriter r) {
  const Shape border = r.node().integers("border"), size = r.node().integers("scale");
  const auto is_size = [](int64_t number) { return number >= 0 && number <= kMaxElements; };
  if (border.size() != 4 || (!size.empty() && size.size() != 2) || !std::ranges::all_of(border, is_size) ||
      !std::ranges::all_of(size, is_size)) {
    throw InputError(r.node(), " is invalid: it needs four borders, and a height and width or neither");
  }
  const auto end = [&](size_t axis, int64_t start, int64_t margin) {
    return !size.empty() ? start + size[axis] : margin ? -margin : INT64_MAX;
  };
  const Shape ends = {end(0, border[1], border[3]), end(1, border[0], border[2])};
  r.replace_with(
      {r.emit_main("Slice", {input_of(r), r.integers({border[1], border[0]}), r.integers(ends), r.integers({2, 3})})});
}

void mean_variance_normalization(Rewriter r) {
  Node& node = r.node();
  const Shape axes = node.integer("across_channels", 0) ? Shape{0, 1, 2, 3} : node.integers("axes", {0, 2, 3});
  if (node.integer("normalize_variance", 1)) {
    node.attributes = {{"axes", axes}};
  } else {
    r.replace_with({r.emit_main("Sub", {input_of(r), r.emit("ReduceMean", {input_of(r)}, {{"axes", axes}})})});
  }
}

constexpr Upgrade kRetirements[] = {
    {9, "MeanVarianceNormalization", mean_variance_normalization},
    {10, "Affine", affine},
    {10, "Crop", crop},
    {10, "DynamicSlice", [](Rewriter r) { r.node().op_type = "Slice"; }},
    {10, "ImageScaler", image_scaler},
    {10, "ParametricSoftplus ScaledTanh", scaled_activation},
    {10, "Scale", scale},
};

}  // namespace

std::span<const Upgrade> retired_operator_upgrades() { return kRetirements; }

}  // namespace mpconvert
