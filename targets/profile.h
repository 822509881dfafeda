// What a runtime takes, and what it needs in order to run a model fast and right. Passes ask; each target's file
// overrides the answers that differ from plain ONNX.
#pragma once

#include <set>

#include "core/number_format.h"
#include "graph/product.h"
#include "targets/target.h"

namespace mpconvert {

// Without VNNI, x86 kernels add two uint8 × int8 products in 16 bits. Which two depends on the runtime.
enum class Pairing : uint8_t {
  none,      // nothing saturates
  flat,      // neighbours in the order (tap, input channel)
  channels,  // neighbouring input channels of one tap
  any,       // not known, so every code stays within ±64
};

// Where Q/DQ pairs go.
enum class PairPlacement : uint8_t {
  inputs,       // on the inputs of products, and on both inputs of a residual Add
  skip_inputs,  // the same, but the Add's other input stays inside its convolution's kernel
  chains,       // also after convolutions, and on through the cheap operators up to the next product
  everywhere,   // around every operator
};

// How a product with quantized activations takes its weights.
struct ProductForm {
  Pairing pairing = Pairing::none;
  bool per_channel = true;
  bool integer_bias = false;      // int32, at the scale of the sums
  bool unsigned_weights = false;  // the codes plus 128
};

// How a node that computes in float takes quantized weights.
struct WeightForm {
  int64_t block = 0;  // 0: a scale for each channel
  bool zero_points = false;
};

class TargetProfile {
 public:
  virtual ~TargetProfile() = default;

  std::string_view name;
  // The formats that it computes in or stores weights in. The first 8-bit integer is the default for activations.
  std::vector<DType> activations, weights;
  PairPlacement pairs = PairPlacement::inputs;
  Pairing saturation = Pairing::none;
  bool runs_on_ort_cpu = false;     // ONNX Runtime's CPU provider can stand for it
  bool run_time_ranges = true;      // a quantizer's scale may be computed from its input
  bool computes_on_codes = true;    // stored codes may feed a Cast, Gather or Transpose, not only a DequantizeLinear
  bool rounds_activations = false;  // to 8 bits, in its fused kernel for a float input and quantized weights
  bool folds_dequantizers = true;   // a weight's DequantizeLinear runs once, on loading, or inside a kernel
  bool sums_in_half = false;        // fp16 products round each term and each running sum
  bool static_shapes = false;

  bool has_activations(DType format) const { return std::ranges::count(activations, format) > 0; }

  // Why the node can't compute in a 16-bit type that ONNX allows; empty if it can.
  virtual std::string half_obstacle(const Node& /*node*/, DType /*dtype*/) const { return {}; }
  // Why the product can't take activations in `format`; empty if it can.
  virtual std::string product_obstacle(const Product& /*product*/, DType /*format*/) const { return {}; }
  // Why it would be no faster in `format`; empty if it may be.
  virtual std::string_view no_gain(const Product& /*product*/, DType /*format*/) const { return {}; }
  virtual ProductForm product_form(const Product& /*product*/, DType /*format*/) const { return {}; }
  // Absent if the weight can't be stored in `format`. `block` is the user's size, or the format's.
  virtual std::optional<WeightForm> weight_form(const WeightOperand& weight, DType format, int64_t block) const;

  // Rewrites the fp32 graph without the operators that the runtime lacks. A rewrite that moves more work into reduced
  // precision is made only for the nodes that `may_reduce`.
  virtual void prepare(Model& /*model*/, FunctionRef<bool(const Node&)> /*may_reduce*/) const {}
  // Rewrites the converted graph around the faults of the runtime's optimizer or importer. `quantized` names the
  // products whose activations this conversion has quantized.
  virtual void legalize(Model& /*model*/, const std::set<std::string>& /*quantized*/) const {}
  // The integer kernel that a node of the converted graph becomes; empty if none, or if that is not known.
  virtual std::string fused_kernel(const Node& /*node*/) const { return {}; }
};

const TargetProfile& target_profile(Target target);
// In the order of the enum.
std::vector<std::string> target_names();

// For runtimes whose blocks must divide their axis: the largest power of two from 16 up to `block` that does.
std::optional<int64_t> dividing_block(const WeightMatrix& matrix, int64_t block);

}  // namespace mpconvert
