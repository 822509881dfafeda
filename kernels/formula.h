// Element-wise arithmetic as a list of instructions. One node is a short formula, and a fused chain a longer one.
#pragma once

#include <array>

#include "kernels/kernel.h"
#include "kernels/vector_math.h"

namespace mpconvert {

// Wide enough for both int64 and uint64.
__extension__ using WideInteger = __int128;

struct Arguments {
  double x, y, alpha, beta;
};

struct ElementFunction {
  double (*real)(Arguments) = nullptr;                         // the definition, for floats
  VectorOp vector = VectorOp::none;                            // a quicker way for fp32
  WideInteger (*integer)(WideInteger, WideInteger) = nullptr;  // if null, integers go through `real`
  float alpha = 0, beta = 0;
};

// Operands are numbered: first the formula's inputs, then each instruction's result.
struct Instruction {
  ElementFunction function;
  size_t x = 0, y = 0;  // equal for a function of one argument
  DType round_to = DType::undefined;
};
using Formula = std::vector<Instruction>;

// The last instruction's result, with inputs broadcast. An input that nothing else shares may be overwritten.
Tensor evaluate(const Formula& formula, std::span<Datum> inputs, bool reference);

// What the node computes from its inputs. Empty if it is not arithmetic on one type.
Formula formula_of(Setup& setup);
// BatchNormalization as x * scale + shift: the two, from its scale, bias, mean and variance.
std::array<Tensor, 2> batch_normalization_terms(std::span<const Datum, 4> parameters, float epsilon);
const Formula& scale_and_shift_formula();
// The function behind a standard operator without attributes, such as Add.
const ElementFunction& element_function(std::string_view op_type);

}  // namespace mpconvert
