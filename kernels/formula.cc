#include "kernels/formula.h"

#include <algorithm>
#include <optional>

#include "core/buffer.h"
#include "core/cast.h"
#include "core/half.h"
#include "core/parallel.h"
#include "kernels/broadcast.h"

namespace mpconvert {
namespace {

template <class T>
void apply_scalar(const ElementFunction& function, const T* x, const T* y, T* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_floating_point_v<T>) {
      out[i] = static_cast<T>(function.real({x[i], y[i], function.alpha, function.beta}));
    } else {
      out[i] = static_cast<T>(function.integer(x[i], y[i]));
    }
  }
}

void apply(const Instruction& instruction, DType dtype, bool reference, const std::byte* x, const std::byte* y,
           std::byte* out, int64_t count) {
  const ElementFunction& function = instruction.function;
  auto* floats = reinterpret_cast<float*>(out);
  const auto* unrounded = floats;
  if (dtype != DType::fp32 || function.vector == VectorOp::none || reference) {
    visit_dtype(dtype, [&]<class T>(T) {
      apply_scalar(function, reinterpret_cast<const T*>(x), reinterpret_cast<const T*>(y), reinterpret_cast<T*>(out),
                   count);
    });
  } else if (function.vector == VectorOp::copy && is_half(instruction.round_to)) {
    return round_to_half(instruction.round_to, reinterpret_cast<const float*>(x), floats, count);
  } else {
    apply_vector_op(function.vector, reinterpret_cast<const float*>(x), reinterpret_cast<const float*>(y),
                    function.alpha, function.beta, floats, count);
  }
  if (is_half(instruction.round_to)) round_to_half(instruction.round_to, unrounded, floats, count);
}

// Runs, tile by tile, the instructions whose results are not among `operands` yet.
void run_tiles(const Formula& formula, std::span<const Tensor> operands, Tensor& result, bool reference) {
  const size_t first_result = operands.size() - formula.size(), width = storage_bytes(result.dtype(), 1);
  parallel_for((result.size() + kTile - 1) / kTile, kElementGrain / kTile, [&](int64_t begin, int64_t end) {
    std::vector<std::optional<TileReader>> readers(operands.size());
    for (size_t index = 0; index < formula.size(); ++index) {
      if (operands[first_result + index].defined()) continue;
      for (const size_t at : {formula[index].x, formula[index].y}) {
        if (operands[at].defined() && !readers[at]) readers[at].emplace(operands[at], result.shape());
      }
    }
    const size_t tile_bytes = std::min(kTile, result.size()) * width;
    const auto scratch = formula.size() > 1 ? allocate_buffer((formula.size() - 1) * tile_bytes) : nullptr;
    const auto tile_of = [&](size_t index) { return static_cast<std::byte*>(scratch.get()) + index * tile_bytes; };
    for (int64_t at = begin * kTile; at < std::min(end * kTile, result.size()); at += kTile) {
      const int64_t count = std::min(kTile, result.size() - at);
      const auto read = [&](size_t operand) -> const std::byte* {
        return readers[operand] ? readers[operand]->read(at, count) : tile_of(operand - first_result);
      };
      for (size_t index = 0; index < formula.size(); ++index) {
        if (operands[first_result + index].defined()) continue;
        const Instruction& instruction = formula[index];
        std::byte* out = index + 1 == formula.size() ? result.mutable_bytes() + at * width : tile_of(index);
        apply(instruction, result.dtype(), reference, read(instruction.x), read(instruction.y), out, count);
      }
    }
  });
}

Tensor evaluate_in_doubles(const Formula& formula, std::span<Datum> inputs, DType dtype) {
  std::vector<Datum> wide;
  for (const Datum& input : inputs)
    wide.push_back({input.tensor.defined() ? cast(input.tensor, DType::fp64) : Tensor()});
  return cast(evaluate(formula, wide, false), dtype);
}

}  // namespace

Tensor evaluate(const Formula& formula, std::span<Datum> inputs, bool reference) {
  const DType dtype = inputs[formula[0].x].tensor.dtype();
  for (const Instruction& instruction : formula) {
    for (const size_t at : {instruction.x, instruction.y}) {
      if (at >= inputs.size()) continue;
      if (!inputs[at].tensor.defined()) throw InputError("input ", at, " is missing, or is not a tensor");
      if (inputs[at].tensor.dtype() != dtype) throw InputError("can't combine ", dtype, " with ", inputs[at].tensor);
    }
    if (is_float(dtype) && !instruction.function.real) throw_unsupported_dtype(dtype);
    if (!is_float(dtype) && !instruction.function.integer) return evaluate_in_doubles(formula, inputs, dtype);
  }
  if (formula.size() == 1 && formula[0].function.vector == VectorOp::copy && !is_half(formula[0].round_to)) {
    return inputs[formula[0].x].tensor;
  }

  std::vector<Shape> shapes(formula.size());
  const auto shape_at = [&](size_t at) -> const Shape& {
    return at < inputs.size() ? inputs[at].tensor.shape() : shapes[at - inputs.size()];
  };
  for (size_t index = 0; index < formula.size(); ++index) {
    shapes[index] = broadcast_shapes(shape_at(formula[index].x), shape_at(formula[index].y));
  }
  const int64_t size = element_count(shapes.back());
  const auto reusable = std::find_if(inputs.begin(), inputs.end(), [&](const Datum& input) {
    return input.tensor.is_exclusive() && input.tensor.size() == size && input.tensor.dtype() == dtype;
  });
  Tensor result = reusable == inputs.end() ? Tensor(dtype, shapes.back()) : reusable->tensor.reshaped(shapes.back());

  std::vector<Tensor> operands(inputs.size() + formula.size());
  for (size_t index = 0; index < inputs.size(); ++index) operands[index] = inputs[index].tensor;
  // A result that is broadcast later is computed once, not again for every repetition.
  for (size_t index = 0; index + 1 < formula.size(); ++index) {
    if (element_count(shapes[index]) >= size) continue;
    const Instruction& instruction = formula[index];
    Datum pair[] = {{operands[instruction.x]}, {operands[instruction.y]}};
    operands[inputs.size() + index] = evaluate({{instruction.function, 0, 1, instruction.round_to}}, pair, reference);
  }
  run_tiles(formula, operands, result, reference);
  return result;
}

}  // namespace mpconvert
