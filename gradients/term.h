// Expressions that append ONNX nodes to a backward graph. Its shapes are all known, and its opset is kBackwardOpset.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// The first with RotaryEmbedding.
inline constexpr int64_t kBackwardOpset = 23;

// A value of a backward graph, or none.
struct Term {
  Value* value = nullptr;

  explicit operator bool() const { return value != nullptr; }
  // Constants of the same graph.
  Term constant(Weight weight) const;
  Term number(float number) const { return constant(Tensor::scalar(number)); }
  Term integers(const Shape& list) const { return constant(Tensor::vector(list)); }
  Term zeros(const Shape& shape) const;
  // One more output of the node that computes this.
  Term add_sibling(DType dtype) const;
};

// The result has the first input's type, unless one is given.
Term emit(const std::string& op_type, const std::vector<Term>& inputs, Attributes attributes = {},
          DType dtype = DType::undefined);

// In a sum, none stands for zero.
Term operator+(Term left, Term right);
Term operator-(Term left, Term right);
Term operator*(Term left, Term right);
Term operator/(Term left, Term right);
Term operator-(Term x);
inline Term operator+(Term x, float number) { return x + x.number(number); }
inline Term operator-(Term x, float number) { return x - x.number(number); }
inline Term operator*(Term x, float number) { return number == 1 ? x : x * x.number(number); }
inline Term operator-(float number, Term x) { return x.number(number) - x; }
inline Term operator/(float number, Term x) { return x.number(number) / x; }

// 1 where x > 0, else 0.
Term heaviside(Term x);
Term is_equal(Term left, Term right);
// x where the condition holds, else 0.
Term masked(Term condition, Term x);
// With 0 for infinities and NaN.
Term finite_part(Term x);
Term as_float(Term x);

Term reshape(Term x, const Shape& shape);
Term expand(Term x, const Shape& shape);
Term permute(Term x, const Shape& perm);
// Swaps the last two axes.
Term matrix_transpose(Term x, size_t rank);
Term slice(Term x, int64_t axis, int64_t start, int64_t length);
Term concat(const std::vector<Term>& parts, int64_t axis);
// Puts x, of `shape`, at `starts` in zeros of shape `whole`.
Term embed(Term x, const Shape& shape, const Shape& starts, const Shape& whole);
// Adds each element of x to zeros of `shape`, at the flat position that `positions` holds for it.
Term scatter_add(Term x, Term positions, const Shape& shape);

// These keep the axes. With none, they return x.
Term sum_over(Term x, const Shape& axes);
Term mean_over(Term x, const Shape& axes);
// Undoes broadcasting from `target` to `shape`.
Term sum_to_shape(Term x, const Shape& shape, const Shape& target);

// first, first + 1, ..., end - 1
Shape axis_range(size_t first, size_t end);
// The shape that lines `size` numbers up with one axis of a tensor of this rank.
Shape along_axis(size_t axis, size_t rank, int64_t size = -1);

}  // namespace mpconvert
