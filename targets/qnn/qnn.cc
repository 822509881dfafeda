// Qualcomm's NPU, through ONNX Runtime's QNN provider.
#include "core/cast.h"
#include "graph/edit.h"
#include "graph/node_rewriter.h"
#include "graph/onnx_tools.h"
#include "graph/unroll_cells.h"
#include "targets/profile.h"
#include "targets/qnn/workarounds.h"

namespace mpconvert {
namespace {

using enum DType;

// Each step of an unrolled cell is some 40 operators with their pairs.
constexpr int64_t kMostUnrolledSteps = 64;

// These would each cost a pair, and the NPU refuses some of them.
bool changes_nothing(const Node& node) {
  if (!(node.is("Expand") || node.is("Reshape") || node.is("Slice")) || node.output()->is_output()) return false;
  const std::optional<Shape> shape = node.input(0)->type.static_shape();
  const bool may_reverse =
      node.is("Slice") && node.input(4) &&
      (!node.constant_input(4) || std::ranges::min(to_integers(node.constant_input(4)->load())) < 0);
  return shape && shape == node.output()->type.static_shape() && !may_reverse;
}

// The NPU pools over two axes only.
void pool_by_reduction(Node& pool, int64_t opset) {
  const auto& shape = pool.input(0)->type.shape;
  if (!shape || shape->size() != 3) return;
  const NodeRewriter out(pool, opset);
  const char* reduction = pool.is("GlobalMaxPool") ? "ReduceMax" : "ReduceMean";
  out.replace_with({opset < kReduceAxesAsInputOpset ? out.emit_main(reduction, {pool.input(0)}, {{"axes", Shape{2}}})
                                                    : out.emit_main(reduction, {pool.input(0), out.integers({2})})});
}

class Qnn : public TargetProfile {
 public:
  Qnn() {
    name = "qnn";
    activations = {uint8, uint16, fp16};
    pairs = PairPlacement::everywhere;
    run_time_ranges = computes_on_codes = false;
    static_shapes = in_onnx_runtime = true;
  }

  LayerForm layer_form(const LinearLayer& linear, DType /*format*/) const override {
    return {.per_channel = linear.is_convolution() || linear.weight->role == WeightRole::factor,
            .integer_bias = !linear.node->is("MatMul"),
            .least_multiplier = kLeastNpuMultiplier};
  }

  std::optional<QuantType> weight_type(const WeightOperand& /*weight*/, DType /*format*/,
                                       int64_t /*block*/) const override {
    return std::nullopt;
  }

  void prepare(Model& model, FunctionRef<bool(const Node&)> may_reduce) const override {
    if (unroll_cells(model, kMostUnrolledSteps, may_reduce) > 0) infer_types(model);
    for (Node* node : model.graph->all_nodes()) {
      if (node->is("GlobalMaxPool") || node->is("GlobalAveragePool")) {
        pool_by_reduction(*node, model.opset());
      } else if (node->is("Reciprocal")) {
        // The provider would put the 1 on its input's grid, which may not reach that far.
        const NodeRewriter out(*node, model.opset());
        out.replace_with({out.emit_main("Div", {out.scalar_like(*node->input(0), 1), node->input(0)})});
      } else if (changes_nothing(*node)) {
        replace_value(node->output(), node->input(0));
      }
    }
    remove_dead_nodes(*model.graph);
    infer_types(model);
  }

  void legalize(Model& model, const std::set<std::string>& quantized) const override {
    avoid_npu_faults(model, quantized);
  }

  void emulate(RunSettings& run, const std::optional<Release>& /*release*/) const override { run.npu_kernels = true; }
};

}  // namespace

std::unique_ptr<const TargetProfile> qnn_target() { return std::make_unique<Qnn>(); }

}  // namespace mpconvert
