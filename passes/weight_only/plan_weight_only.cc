#include <bit>
#include <cmath>

#include "core/cast.h"
#include "core/error.h"
#include "passes/weight_only/compensate.h"
#include "passes/weight_only/weight_only.h"

namespace mpconvert {
namespace {

// Smaller weights save fewer bytes than their scales and nodes take.
constexpr int64_t kLeastElements = 256, kLeastDepth = 8;
// ONNX Runtime's low-bit MatMul takes powers of two between these, and miscomputes larger ones.
constexpr int64_t kLeastFusedBlock = 16, kLargestBlock = 256;
constexpr int64_t kInt4Block = 32, kInt8Block = 128;

// A weight as one node reads it.
struct WeightUse {
  size_t input;
  const Value* constant;
  WeightRole role;
  MatrixLayout layout;
};

bool is_weight_input(const Node& node, size_t index) {
  if (node.is_any({"MatMul", "Gemm", "Einsum"})) return index < 2;
  if (node.is_any({"LSTM", "GRU", "RNN"})) return index == 1 || index == 2;
  return node.is_any({"Conv", "ConvTranspose"}) ? index == 1 : node.is("Gather") && index == 0;
}

std::optional<WeightUse> weight_use(const Node& node, size_t index) {
  const Value* value = node.input(index);
  if (!value || !is_weight_input(node, index)) return std::nullopt;
  const bool right_factor = index == 1 && node.is_any({"MatMul", "Gemm"});
  bool transposed = node.is("Gemm") && node.integer("transB", 0) != 0;
  // A language model's head often reads its embedding table through a Transpose.
  const Node* producer = value->producer();
  if (right_factor && producer && producer->is("Transpose") && producer->integers("perm", {1, 0}) == Shape{1, 0} &&
      value->type.shape && value->type.shape->size() == 2) {
    value = producer->input(0);
    transposed = !transposed;
  }
  // A weight may be stored in 16 bits, behind a Cast.
  producer = value->producer();
  if (producer && producer->is("Cast") && value->dtype() == DType::fp32) value = producer->input(0);
  if (!value->constant || !is_compute_float(value->dtype()) || value->is_output()) return std::nullopt;
  const Shape& shape = value->constant->shape();
  const int64_t size = value->constant->size();
  if (shape.size() < 2 || size < kLeastElements) return std::nullopt;

  if (right_factor && shape.size() == 2) {
    return WeightUse{
        index, value, WeightRole::right_factor, {shape[transposed], shape[!transposed], transposed, false}};
  }
  const int64_t depth = node.is_any({"Conv", "ConvTranspose"}) ? size / shape[0] : shape.back();
  const bool table = node.is("Gather") && shape.size() == 2 && node.integer("axis", 0) % 2 == 0;
  if (node.is("Gather") && !table) return std::nullopt;
  return WeightUse{index, value, table ? WeightRole::table : WeightRole::other, {depth, size / depth, true, true}};
}

bool is_finite(const Weight& weight) {
  constexpr uint32_t kExponent = 0x7f800000;
  bool finite = true;
  weight.stream([&](const Tensor& part) {
    const Tensor widened = cast(part, DType::fp32);
    uint32_t carries = 0;
    for (const float value : widened.values<float>())
      carries |= (std::bit_cast<uint32_t>(value) & kExponent) + 0x800000;
    finite &= carries >> 31 == 0;
  });
  return finite;
}

// Without samples, the best guess at each input's mean square: where a normalization feeds the product, that of its
// gain. The average is added, as a small gain often meets a large input. Empty if there is no such gain.
std::vector<float> importance_from_gain(const Node& product, int64_t depth) {
  const Node* node = product.input(0)->producer();
  while (node && (node->is("Reshape") || (node->is("Add") && node->constant_input(1))))
    node = node->input(0)->producer();
  if (!node || !node->is_any({"LayerNormalization", "RMSNormalization", "Mul"})) return {};
  const Weight* gain = node->constant_input(node->constant_input(1) ? 1 : 0);
  if (!gain || gain->shape() != Shape{depth}) return {};
  std::vector<float> importance = to_floats(gain->load());
  float average = 0;
  for (float& entry : importance) average += (entry *= entry) / static_cast<float>(depth);
  if (!std::isnormal(average)) return {};
  for (float& entry : importance) entry = entry / average + 1;
  return importance;
}

class Planner {
 public:
  Planner(const PlanContext& context, PrecisionPlan& plan)
      : settings_(context.settings), dtype_(*settings_.weights_dtype), plan_(plan) {}

  std::vector<CompensatedProduct> products;

  void plan_node(const Node& node) {
    if (const auto found = plan_.nodes.find(node.name); found != plan_.nodes.end()) {
      const NodePlan& entry = found->second;
      const bool kept = entry.pinned && entry.format() == DType::fp32 && !is_integer(entry.weights_dtype);
      if (entry.quantized || kept) return;
    }
    WeightOnlyTuning tuning;
    for (size_t index = 0; index < node.inputs().size(); ++index) {
      const auto use = weight_use(node, index);
      if (!use || use->layout.depth < kLeastDepth) continue;
      if (const auto stored = store(node, *use)) tuning.inputs.emplace_back(index, stored);
    }
    if (tuning.inputs.empty()) return;
    NodePlan& entry = plan_.nodes[node.name];
    entry.weights_dtype = tuning.inputs[0].second->int4 ? DType::int4 : DType::int8;
    const std::string reason = entry.weights_dtype == dtype_
                                   ? cat(dtype_, " weights in blocks of ", format(dtype_).block_size)
                                   : "int8 weights, as Gather can't read int4";
    entry.reason = entry.reason.empty() || !is_half(entry.float_dtype) ? reason : cat(entry.reason, "; ", reason);
    plan_.weight_only_tuning[node.name] = std::make_shared<WeightOnlyTuning>(std::move(tuning));
  }

 private:
  BlockFormat format(DType dtype) const {
    const int64_t usual = dtype == DType::int4 ? kInt4Block : kInt8Block;
    return {dtype, settings_.block_size > 0 ? settings_.block_size : usual,
            dtype == DType::int8 || settings_.target == Target::tensorrt};
  }

  // Null if the weight holds what integers can't.
  std::shared_ptr<StoredWeight> store(const Node& node, const WeightUse& use) {
    const MatrixLayout& layout = use.layout;
    const auto [entry, is_new] =
        stored_.try_emplace({use.constant->name, use.role, layout.source_by_column, layout.depth});
    const Weight& source = *use.constant->constant;
    if (!is_new || !is_finite(source)) return entry->second;
    const auto stored =
        std::make_shared<StoredWeight>(StoredWeight{use.role, use.constant->name, source.shape(), layout,
                                                    BlockWeight::deferred(source, layout, format(DType::int8))});
    if (dtype_ == DType::int4 && use.role != WeightRole::table) {
      const bool by_rows = use.role == WeightRole::right_factor && node.integer("transA", 0) == 0;
      stored->int4 = BlockWeight::deferred(source, layout, format(DType::int4),
                                           by_rows ? importance_from_gain(node, layout.depth) : std::vector<float>());
      if (by_rows) products.push_back({&node, source, stored});
    }
    return entry->second = stored;
  }

  const PassSettings& settings_;
  DType dtype_;
  PrecisionPlan& plan_;
  std::map<std::tuple<std::string, WeightRole, bool, int64_t>, std::shared_ptr<StoredWeight>> stored_;
};

}  // namespace

void plan_weight_only(const Model& prepared, const PlanContext& context, PrecisionPlan& plan) {
  const PassSettings& settings = context.settings;
  if (settings.dtype == DType::int8 || !settings.weights_dtype || !is_integer(*settings.weights_dtype)) return;
  const int64_t block = settings.block_size;
  if (block > kLargestBlock) {
    throw InputError("--block-size ", block, " is above ", kLargestBlock,
                     ", the most that ONNX Runtime computes correctly");
  }
  if (block > 0 && (block < kLeastFusedBlock || !std::has_single_bit(static_cast<uint64_t>(block)))) {
    context.notes.push_back(cat("ONNX Runtime will not fuse blocks of ", block,
                                " into its low-bit MatMul: it takes powers of two from ", kLeastFusedBlock, '.'));
  }
  if (prepared.opset() < kWeightOnlyOpset) {
    context.notes.push_back(cat("Weights stay float: block scales need opset ", kWeightOnlyOpset, '.'));
    return;
  }

  Planner planner(context, plan);
  for (const Node* node : prepared.graph->all_nodes()) planner.plan_node(*node);
  if (planner.products.empty() || !context.samples || !settings.int8.optimize_weights) return;
  if (!find_unsupported(prepared).empty()) {
    context.notes.emplace_back("int4 weights were rounded without the samples, as the model can't be run.");
  } else if (const size_t count = compensate_rounding(prepared, context, planner.products)) {
    context.notes.push_back(cat("Rounded ", counted(count, "int4 weight"), " with error compensation on the samples."));
  }
}

}  // namespace mpconvert
