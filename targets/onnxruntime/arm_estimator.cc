// Follows ONNX Runtime's optimizer over a graph: what it folds and fuses, and where it changes the layout of an image.
// The kernels that are left are priced by their instructions.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/cast.h"
#include "graph/linear_layer.h"
#include "runtime/interpreter.h"
#include "targets/onnxruntime/arm.h"
#include "targets/onnxruntime/arm_instructions.h"
#include "targets/onnxruntime/optimizer.h"
#include "targets/onnxruntime/provider.h"
#include "targets/time_estimator.h"

namespace mpconvert {
namespace {

// About a Cortex-A76's. It only puts the estimates on the scale of the search's other times.
constexpr double kInstructionsPerSecond = 3e9;

// Of a value inside a loop, the last shape stands for all.
struct ShapeTrace : Observer {
  std::unordered_map<const Value*, Shape> shapes;
  std::unordered_map<const Value*, double> runs;
  std::unordered_map<const Node*, double> multiply_adds;

  void on_value(const Value& value, const Tensor& tensor) override { shapes[&value] = tensor.shape(), ++runs[&value]; }
  void on_work(const Node& node, int64_t count) override { multiply_adds[&node] += static_cast<double>(count); }
};

const Value* first_output(const Node& node) {
  const auto found = std::ranges::find_if(node.outputs(), [](const Value* value) { return value != nullptr; });
  return found == node.outputs().end() ? nullptr : *found;
}

bool has_equal_scales(const Node& first, const Node& second) {
  const Weight *a = first.constant_input(1), *b = second.constant_input(1);
  return a && b && a->size() == 1 && to_floats(a->load()) == to_floats(b->load());
}

// Between pairs of one scale, these work on the codes as they are.
bool moves_codes(const Node& node) {
  const Node* quantizer = node.output() ? node.output()->sole_reader() : nullptr;
  if (!has_trait(node, kSelects | kResizes) && !node.is("Concat")) return false;
  if (!quantizer || !quantizer->is("QuantizeLinear")) return false;
  return std::ranges::all_of(node.inputs(), [&](const Value* input) {
    const Node* dequantizer = dequantizer_of(input);
    return (input != node.input(0) && !node.is("Concat")) ||
           (dequantizer && has_equal_scales(*dequantizer, *quantizer));
  });
}

bool takes_codes(const Node& node) { return moves_codes(node) || !expected_kernel(node).empty(); }

class OptimizedGraph {
 public:
  OptimizedGraph(const Model& model, const Feed& feed) : model_(model) {
    Interpreter(model, {}, [](const Value&) { return true; }).run(feed, &trace_);
  }

  std::vector<KernelTime> price() {
    std::vector<KernelTime> kernels;
    for (const Node* node : model_.graph->all_nodes()) {
      const Value* result = first_output(*node);
      if (is_folded(*node)) {
        constants_.insert(node->outputs().begin(), node->outputs().end());
      } else if (trace_.runs.contains(result)) {
        const double instructions = price(*node, *result) * trace_.runs.at(result);
        kernels.push_back({node->name, node->op_type, instructions / kInstructionsPerSecond});
      }
    }
    for (const Value* output : model_.graph->outputs()) {
      if (!kernels.empty()) kernels.back().seconds += lay_out(output, false) / kInstructionsPerSecond;
    }
    return kernels;
  }

 private:
  bool is_constant(const Value* value) const { return !value || value->constant || constants_.contains(value); }

  // A weight's DequantizeLinear is not folded, but is taken for a part of its layer.
  bool is_folded(const Node& node) const {
    if (has_trait(node, kRandom | kControlFlow)) return false;
    if (has_trait(node, kReadsShape) && node.input(0) && node.input(0)->type.static_shape()) return true;
    return std::ranges::all_of(node.inputs(), [&](const Value* input) { return is_constant(input); });
  }

  std::optional<Shape> shape_of(const Value* value) const {
    if (!value) return std::nullopt;
    const auto seen = trace_.shapes.find(value);
    return seen != trace_.shapes.end() ? seen->second : value->type.static_shape();
  }

  // Into the kernel before it, or the ones after it.
  bool is_fused(const Node& node) const {
    if (node.is("DequantizeLinear")) {
      const auto reads_codes = [](const Use& use) { return takes_codes(*use.node); };
      return !node.output()->is_output() && std::ranges::all_of(node.output()->uses(), reads_codes);
    }
    if (node.is_any({"Identity", "Dropout"})) return true;
    const Node* source = node.input(0) && node.input(0)->sole_reader() ? node.input(0)->producer() : nullptr;
    if (!source) return false;
    if (node.is("QuantizeLinear"))
      return node.constant_input(1) &&
             takes_codes(is_fused(*source) && clamp_bounds(*source) ? *source->input(0)->producer() : *source);
    const bool is_affine = node.is("BatchNormalization") || (node.is_any({"Add", "Mul"}) && is_constant(node.input(1)));
    if (!is_affine && !has_trait(node, kClamps)) return false;
    if (source->is("Conv")) return !is_affine || !dequantizer_of(source->input(1));
    if (source->is("MatMul") && node.is("Add"))
      return source->input(0)->type.static_shape() || shape_of(source->input(0)).value_or(Shape()).size() == 2;
    return source->is("BatchNormalization") ? is_fused(*source) : !is_affine && takes_codes(*source);
  }

  bool has_fp16_kernel(const Node& node) const {
    constexpr int64_t kFirstArithmeticOpset = 14;
    if (!node.input(0) || node.input(0)->dtype() != DType::fp16) return false;
    return has_trait(node, kMatMulOrGemm | kAveragePool | kMovesData) || node.is_any({"Conv", "Relu", "LeakyRelu"}) ||
           (node.is_any({"Add", "Sub", "Mul", "Div"}) && model_.opset() >= kFirstArithmeticOpset);
  }

  KernelCall describe(const Node& node, const Value& result) const {
    KernelCall call{.node = node, .output = trace_.shapes.at(&result)};
    for (const Value* input : node.inputs()) call.inputs.push_back(shape_of(input));
    if (node.is("QLinearConv")) call.inputs[1] = shape_of(node.input(3));
    if (const auto work = trace_.multiply_adds.find(&node); work != trace_.multiply_adds.end())
      call.multiply_adds = work->second / trace_.runs.at(&result);
    const bool is_integer_operator =
        (has_trait(node, kLinearLayer) && has_trait(node, kQuantized)) || node.op_type == "DynamicQuantizeLSTM";
    const bool is_copy = moves_codes(node) && !node.is("MaxPool");
    if (!is_copy && (is_integer_operator || takes_codes(node) || (node.is("MaxPool") && is_integer(result.dtype())))) {
      call.arithmetic = Arithmetic::int8;
    } else if (has_fp16_kernel(node)) {
      call.arithmetic = Arithmetic::fp16;
    }
    call.element_bytes = takes_codes(node) ? 1 : std::max(info(result.dtype()).bits / 8, 1);
    call.has_constant_weights = is_constant(node.input(1));
    if (node.op_type == "MatMulNBits") {
      call.packed_bits = node.integer("bits", 4), call.packed_block = node.integer("block_size", 1);
      call.rounds_input = node.integer("accuracy_level", 0) == 4;
    } else if (const int64_t block = has_trait(node, kMatMulOrGemm) ? low_bit_activation_block(node) : 0) {
      call.packed_bits = info(node.input(1)->producer()->input(0)->dtype()).bits, call.packed_block = block;
      call.rounds_input = true;
    }
    return call;
  }

  // The instructions that give an image this layout, if no reader has needed it before.
  double lay_out(const Value* value, bool channels_last) {
    if (is_constant(value) || channels_last_.contains(value) == channels_last) return 0;
    // The change is made on the codes.
    if (dequantizer_of(value)) return lay_out(value->producer()->input(0), channels_last);
    const std::optional<Shape> shape = shape_of(value);
    if (!shape || !in_both_layouts_.insert(value).second) return 0;
    return kInstructionsToStartKernel + instructions_to_change_layout(*shape, info(value->dtype()).bits / 8.0);
  }

  // Integer and fp16 convolutions and pools are channels-last. The optimizer pushes the Transposes around them through
  // the operators that take either layout, until they cancel.
  bool is_channels_last(const KernelCall& call) const {
    const Node& node = call.node;
    if (call.output.size() < 3) return false;
    if (node.is_any({"Conv", "QLinearConv"}))
      return call.arithmetic == Arithmetic::int8 ||
             (call.arithmetic == Arithmetic::fp16 && node.integer("group", 1) == 1);
    if (has_trait(node, kMaxPool | kAveragePool))
      return call.arithmetic == Arithmetic::fp16 ||
             (call.arithmetic == Arithmetic::int8 && channels_last_.contains(node.input(0)));
    const bool takes_either = has_trait(node, kElementwise | kReduces) ||
                              node.is_any({"Concat", "Pad", "Slice", "Split"}) ||
                              (has_trait(node, kResizes) && call.element_bytes == 1);
    return takes_either &&
           std::ranges::any_of(node.inputs(), [&](const Value* input) { return channels_last_.contains(input); });
  }

  // A Transpose of the graph's own that only undoes or anticipates the runtime's.
  bool cancels(const Node& node) {
    const Shape order = node.is("Transpose") ? node.integers("perm") : Shape();
    if (order == Shape{0, 2, 3, 1} || order == Shape{0, 2, 1}) {
      if (channels_last_.contains(node.input(0))) return true;
    }
    if (order != Shape{0, 3, 1, 2} || channels_last_.contains(node.input(0))) return false;
    channels_last_.insert(node.output());
    return true;
  }

  double price(const Node& node, const Value& result) {
    if (has_trait(node, kControlFlow | kReadsShape)) return kInstructionsToStartKernel;
    if (cancels(node)) return 0;
    KernelCall call = describe(node, result);
    call.channels_last = is_channels_last(call);
    if (call.channels_last) channels_last_.insert(node.outputs().begin(), node.outputs().end());
    if (is_fused(node)) return 0;
    double instructions = kInstructionsToStartKernel + count_instructions(call);
    for (const Value* input : node.inputs()) {
      // Another Transpose merges with the runtime's.
      if (!node.is("Transpose") && shape_of(input).value_or(Shape()).size() > 2)
        instructions += lay_out(input, call.channels_last);
      instructions += widen_or_narrow(node, input);
    }
    return instructions;
  }

  // The runtime puts Casts between the fp16 nodes that have a kernel and those that run in fp32.
  double widen_or_narrow(const Node& node, const Value* input) const {
    constexpr double kCast = 1.5;
    if (is_constant(input) || input->dtype() != DType::fp16 || !input->producer() || node.is("Cast") ||
        input->producer()->is("Cast") || has_fp16_kernel(node) == has_fp16_kernel(*input->producer()))
      return 0;
    return kInstructionsToStartKernel + kCast * static_cast<double>(element_count(shape_of(input).value_or(Shape())));
  }

  const Model& model_;
  ShapeTrace trace_;
  std::unordered_set<const Value*> constants_, channels_last_, in_both_layouts_;
};

class ArmEstimator : public TimeEstimator {
 public:
  std::vector<KernelTime> estimate(const Model& model, const Feed& feed) const override {
    return OptimizedGraph(model, feed).price();
  }
};

}  // namespace

const TimeEstimator& arm_estimator() {
  static const ArmEstimator estimator;
  return estimator;
}

}  // namespace mpconvert
