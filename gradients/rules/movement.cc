// Operators that copy elements.
#include <algorithm>

#include "core/cast.h"
#include "gradients/rule.h"
#include "kernels/arguments.h"

namespace mpconvert {
namespace {

void vjp_reshape(Vjp& v) { v.add(0, v.shape() == v.output_shape() ? v.gradient() : reshape(v.gradient(), v.shape())); }

void vjp_transpose(Vjp& v) {
  const Shape perm = v.node.integers("perm");
  Shape inverse(perm.size());
  for (size_t axis = 0; axis < perm.size(); ++axis)
    inverse[normalize_axis(perm[axis], std::ssize(perm))] = static_cast<int64_t>(axis);
  v.add(0, perm.empty() ? emit("Transpose", {v.gradient()}) : permute(v.gradient(), inverse));
}

void vjp_concat(Vjp& v) {
  const auto axis = static_cast<int64_t>(normalize_axis(v.node.integer("axis", 0), std::ssize(v.output_shape())));
  int64_t start = 0;
  for (size_t index = 0; index < v.node.inputs().size(); ++index) {
    const int64_t length = element_count(v.shape(index)) == 0 ? 0 : v.shape(index)[axis];
    if (v.wants(index)) v.add(index, slice(v.gradient(), axis, start, length));
    start += length;
  }
}

void vjp_split(Vjp& v) {
  std::vector<Term> parts;
  for (size_t index = 0; index < v.node.outputs().size(); ++index) parts.push_back(v.gradient(index));
  const Term any = *std::ranges::find_if(parts, [](Term part) { return part.value; });
  for (size_t index = 0; index < parts.size(); ++index) {
    if (!parts[index]) parts[index] = any.zeros(v.output_shape(index));
  }
  v.add(0, concat(parts, v.node.integer("axis", 0)));
}

// Moving each element's position in its place shows where the element went. Positions count from 1 through the
// `data` inputs, so that 0 is what came from none of them.
void trace_positions(Vjp& v, const std::vector<size_t>& data, FunctionRef<Term(const std::vector<Term>&)> move) {
  const Term g = v.gradient();
  const auto integer = [&](int64_t number) { return g.constant(Tensor::scalar(number)); };
  std::vector<Term> positions;
  Shape starts = {1};
  for (const size_t input : data) {
    const int64_t start = starts.back(), end = starts.emplace_back(start + element_count(v.shape(input)));
    positions.push_back(reshape(emit("Range", {integer(start), integer(end), integer(1)}), v.shape(input)));
  }
  const Term sums = scatter_add(g, move(positions), {starts.back()});
  for (size_t index = 0; index < data.size(); ++index) {
    if (v.wants(data[index]))
      v.add(data[index],
            reshape(slice(sums, 0, starts[index], starts[index + 1] - starts[index]), v.shape(data[index])));
  }
}

// For operators whose form is the same in all opsets.
template <size_t... kData>
void vjp_by_positions(Vjp& v) {
  const std::vector<size_t> data = {kData...};
  trace_positions(v, data, [&](const std::vector<Term>& positions) {
    std::vector<Term> inputs;
    auto next = positions.begin();
    for (size_t index = 0; index < v.node.inputs().size(); ++index)
      inputs.push_back(std::ranges::count(data, index) ? *next++ : v.input(index));
    return emit(v.node.op_type, inputs, v.node.attributes);
  });
}

void vjp_slice(Vjp& v) {
  const Shape starts = v.integers("starts", 1), steps = v.integers("steps", 4);
  Shape axes = v.integers("axes", 3), offsets(v.rank());
  if (axes.empty()) axes = axis_range(0, starts.size());
  if (std::ranges::any_of(steps, [](int64_t step) { return step != 1; })) return vjp_by_positions<0>(v);
  for (size_t index = 0; index < starts.size(); ++index) {
    const size_t axis = normalize_axis(axes[index], std::ssize(offsets));
    offsets[axis] = std::max<int64_t>(starts[index] + (starts[index] < 0 ? v.shape()[axis] : 0), 0);
  }
  v.add(0, embed(v.gradient(), v.output_shape(), offsets, v.shape()));
}

void vjp_pad(Vjp& v) {
  Shape pads = v.integers("pads", 1);
  const std::string mode = v.node.text("mode", "constant");
  const auto padded = [&](Term x) { return emit("Pad", {x, x.integers(pads), {}, v.input(3)}, {{"mode", mode}}); };
  if (mode != "constant") return trace_positions(v, {0}, [&](const std::vector<Term>& all) { return padded(all[0]); });
  for (int64_t& pad : pads) pad = -pad;
  v.add(0, padded(v.gradient()));
}

void vjp_scatter(Vjp& v) {
  const std::string reduction = v.node.text("reduction", "none");
  if (reduction == "none") return vjp_by_positions<0, 2>(v);
  if (reduction != "add") throw UnsupportedError("reduction ", reduction);
  v.add(0, v.gradient());
  if (!v.wants(2)) return;
  v.add(2, v.node.is("ScatterND")
               ? emit("GatherND", {v.gradient(), v.input(1)})
               : emit("GatherElements", {v.gradient(), v.input(1)}, {{"axis", v.node.integer("axis", 0)}}));
}

void vjp_top_k(Vjp& v) {
  if (!v.node.output(1)) throw UnsupportedError("no indices");
  const Term g = v.gradient();
  v.add(0, emit("ScatterElements", {g.zeros(v.shape()), v.output(1), g}, {{"axis", v.node.integer("axis", -1)}}));
}

constexpr Rule kMovementRules[] = {
    {"Dropout Flatten Reshape Squeeze Unsqueeze Identity", vjp_reshape},
    {"Transpose", vjp_transpose},
    {"Expand", [](Vjp& v) { v.add_broadcast(0, v.gradient()); }},
    {"Concat", vjp_concat},
    {"Split", vjp_split},
    {"Slice", vjp_slice},
    {"Pad", vjp_pad, 0, input_bits({2})},
    {"Trilu", [](Vjp& v) { v.add(0, emit("Trilu", {v.gradient(), v.input(1)}, v.node.attributes)); }},
    {"CenterCropPad Compress DepthToSpace Gather GatherElements GatherND ReverseSequence SpaceToDepth Tile",
     vjp_by_positions<0>},
    {"Scatter ScatterElements ScatterND", vjp_scatter, kReadsInputs},
    {"TensorScatter", vjp_by_positions<0, 1>},
    {"TopK", vjp_top_k, kReadsInputs | kReadsOutputs},
};

}  // namespace

RuleRows movement_rules() { return kMovementRules; }

}  // namespace mpconvert
