// ONNX Runtime's products with fused transposition, activation or dequantization.
#include <algorithm>
#include <numeric>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/gemm.h"
#include "kernels/microsoft/steps.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

VectorOp activation_attribute(Setup& setup) {
  using enum VectorOp;
  constexpr VectorOp kOps[] = {none, relu, tanh, sigmoid, leaky_relu, clip, hard_sigmoid};
  return kOps[setup.choice("activation", {"", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"})];
}

Kernel fused_conv(Setup& setup) {
  require_compute_float(setup);
  std::vector<float> parameters = setup.reals("activation_params");
  parameters.resize(2);
  return [parameters, window = read_window(setup), activation = activation_attribute(setup)](Call& call) {
    const Tensor y = convolution(call.input(0), call.input(1), call.optional(2), window, call.context);
    call.set(0, activated(plus(y, call.optional(3)), activation, parameters[0], parameters[1]));
  };
}

// An operand of a matrix product, with the transpositions that its attributes ask for.
class Transposed {
 public:
  Transposed(Setup& setup, char operand)
      : matrix_(setup.integer(cat("trans", operand), 0)), batch_(setup.integer(cat("transBatch", operand), 0)) {}

  Tensor operator()(const Tensor& tensor) const {
    if (tensor.rank() < 2) return tensor;
    std::vector<int64_t> order(tensor.rank());
    std::iota(order.begin(), order.end(), 0);
    if (batch_) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (matrix_) std::iter_swap(order.end() - 2, order.end() - 1);
    return transpose(tensor, order);
  }

 private:
  bool matrix_, batch_;
};

Kernel fused_matmul(Setup& setup) {
  require_compute_float(setup);
  return [a = Transposed(setup, 'A'), b = Transposed(setup, 'B'), alpha = setup.real("alpha", 1)](Call& call) {
    call.set(0, times(matmul(a(call.input(0)), b(call.input(1)), call.context), alpha));
  };
}

Kernel fused_gemm(Setup& setup) {
  return [product = fused_matmul(setup), beta = setup.real("beta", 1), activation = activation_attribute(setup),
          first = setup.real("activation_alpha", 0), second = setup.real("activation_beta", 0)](Call& call) {
    product(call);
    const Tensor bias = call.optional(2) ? times(call.input(2), beta) : Tensor::scalar(0.F);
    for (Datum& y : call.outputs) y.tensor = activated(plus(y.tensor, &bias), activation, first, second);
  };
}

// MatMulNBits' weights: for each of `columns`, blocks of unsigned codes with a scale and a zero point each.
struct PackedWeights {
  int64_t depth, columns, bits, block;

  // As [columns, depth].
  Tensor unpack(const Tensor& codes, const Tensor& scales, const Tensor* zeros) const {
    const int64_t blocks = (depth + block - 1) / block, count = checked_product(columns, blocks);
    const int64_t zero_bytes = (blocks * bits + 7) / 8;
    const bool packed_zeros = zeros && zeros->dtype() == DType::uint8;
    if (codes.size() != checked_product(count, block * bits / 8) || scales.size() != count ||
        (zeros && zeros->size() != (packed_zeros ? columns * zero_bytes : count))) {
      throw InputError("codes ", codes, ", scales ", scales, " or zero points don't fit K=", depth, " and N=", columns);
    }
    const auto code = [this](const uint8_t* bytes, int64_t i) {
      return static_cast<float>(bytes[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1));
    };
    Tensor weights(DType::fp32, {columns, depth});
    parallel_for(count, grain_for(block), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i / blocks, first = i % blocks * block;
        const float scale = scales.data<float>()[i];
        const float zero = packed_zeros ? code(zeros->data<uint8_t>() + column * zero_bytes, i % blocks)
                           : zeros      ? zeros->data<float>()[i]
                                        : static_cast<float>(1 << (bits - 1));
        const uint8_t* bytes = codes.data<uint8_t>() + i * block * bits / 8;
        float* out = weights.mutable_data<float>() + column * depth + first;
        for (int64_t k = 0; k < std::min(block, depth - first); ++k) out[k] = (code(bytes, k) - zero) * scale;
      }
    });
    return weights;
  }
};

Kernel matmul_n_bits(Setup& setup) {
  require_compute_float(setup);
  setup.ignore("accuracy_level");  // only allows less precision
  const PackedWeights packed{positive_attribute(setup, "K"), positive_attribute(setup, "N"), setup.integer("bits", 4),
                             positive_attribute(setup, "block_size")};
  if (packed.bits != 2 && packed.bits != 4 && packed.bits != 8) throw UnsupportedError("bits=", packed.bits);
  if (packed.block % 8 != 0) throw UnsupportedError("block_size=", packed.block);
  if (setup.has_input(4)) throw UnsupportedError("g_idx");
  return [packed](Call& call) {
    const Tensor &a = call.input(0), weights = packed.unpack(call.input(1), call.input(2), call.optional(3));
    if (a.dim(-1) != packed.depth) throw InputError(a, " does not fit K=", packed.depth);
    Shape shape = a.shape();
    shape.back() = packed.columns;
    Tensor y(DType::fp32, std::move(shape));
    gemm(false, true, a.size() / packed.depth, packed.columns, packed.depth, 1, a.data<float>(), weights.data<float>(),
         0, y.mutable_data<float>(), call.context);
    call.set(0, plus(y, call.optional(5)));
  };
}

constexpr Operator kRows[] = {
    {"FusedConv", fused_conv, 0, kMicrosoft},
    {"FusedGemm", fused_gemm, 0, kMicrosoft},
    {"FusedMatMul", fused_matmul, 0, kMicrosoft},
    {"MatMulNBits", matmul_n_bits, 0, kMicrosoft},
};

}  // namespace

OperatorRows fused_product_operators() { return kRows; }

}  // namespace mpconvert
