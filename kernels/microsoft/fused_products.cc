// ONNX Runtime's products with fused transposition or activation.
#include <algorithm>
#include <numeric>

#include "kernels/arguments.h"
#include "kernels/gemm.h"
#include "kernels/microsoft/steps.h"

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

Kernel gemm_fast_gelu(Setup& setup) {
  require_compute_float(setup);
  return [](Call& call) {
    call.set(
        0, activated(plus(matmul(call.input(0), call.input(1), call.context), call.optional(2)), VectorOp::gelu_tanh));
  };
}

constexpr Operator kFusedProductRows[] = {
    {"FusedConv", fused_conv, 0, kMicrosoft},
    {"FusedGemm", fused_gemm, 0, kMicrosoft},
    {"FusedMatMul", fused_matmul, 0, kMicrosoft},
    {"GemmFastGelu", gemm_fast_gelu, 0, kMicrosoft},
};

}  // namespace

OperatorRows fused_product_operators() { return kFusedProductRows; }

}  // namespace mpconvert
