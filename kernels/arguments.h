// Checks on the axes, indices, sizes and shapes that come from a model. Each failure is an InputError.
#pragma once

#include <optional>

#include "core/cast.h"
#include "kernels/kernel.h"

namespace mpconvert {

// A list of integers that old opsets give as an attribute and new ones as an input.
class IntegerList {
 public:
  IntegerList(Setup& setup, std::string_view attribute, size_t input, int64_t input_since_opset);
  // Empty if omitted.
  std::vector<int64_t> operator()(const Call& call) const;

 private:
  std::vector<int64_t> attribute_;
  std::optional<size_t> input_;
};

// Makes them non-negative, and refuses repeats. An empty list stands for all axes.
std::vector<int64_t> axes_or_all(std::vector<int64_t> axes, int64_t rank);
[[noreturn]] void throw_bad_index(int64_t index, int64_t length);
// A negative index counts from the end.
inline int64_t checked_index(int64_t index, int64_t length) {
  if (index < -length || index >= length) throw_bad_index(index, length);
  return index < 0 ? index + length : index;
}
// For sizes and offsets of either sign: sums of a few such values can't overflow.
int64_t checked_extent(int64_t value, std::string_view what);
int64_t checked_product(int64_t left, int64_t right);

int64_t positive_attribute(Setup& setup, std::string_view name, std::optional<int64_t> fallback = {});
// An attribute that names an element type. An UnsupportedError if tensors can't have that type.
DType dtype_attribute(Setup& setup, std::string_view name, DType fallback);
// For kernels that compute in fp32 alone: an UnsupportedError unless the first input is fp32, fp16 or bf16.
void require_compute_float(const Setup& setup);

void require_rank(const Tensor& tensor, int64_t rank, std::string_view what);
void require_shape(const Tensor& tensor, const Shape& shape, std::string_view what);
void require_same_dtype(const Tensor& left, const Tensor& right);
// The input as a number, or `fallback` if it is omitted.
int64_t integer_input(const Call& call, size_t index, int64_t fallback);
double number_input(const Call& call, size_t index, double fallback);

// Calls visitor(widened, T{}), with T the one of float, double, int64_t and uint64_t that holds all the tensor's
// values.
template <class Visitor>
decltype(auto) visit_widened(const Tensor& tensor, const Visitor& visitor) {
  if (tensor.dtype() == DType::fp64) return visitor(tensor, double{});
  if (tensor.dtype() == DType::uint64) return visitor(tensor, uint64_t{});
  if (is_float(tensor.dtype())) return visitor(cast(tensor, DType::fp32), float{});
  return visitor(cast(tensor, DType::int64), int64_t{});
}

}  // namespace mpconvert
