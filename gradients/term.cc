#include "gradients/term.h"

#include <cmath>
#include <limits>
#include <numeric>

namespace mpconvert {

Term Term::constant(Weight weight) const { return {value->graph().add_constant("constant", std::move(weight))}; }

Term Term::zeros(const Shape& shape) const { return emit("ConstantOfShape", {integers(shape)}, {}, DType::fp32); }

Term Term::add_sibling(DType dtype) const {
  Graph& graph = value->graph();
  Value* sibling = graph.add_value(graph.unique_value_name(value->name), {ValueType::Kind::tensor, dtype});
  value->producer()->set_output(value->producer()->outputs().size(), sibling);
  return {sibling};
}

Term emit(const std::string& op_type, const std::vector<Term>& inputs, Attributes attributes, DType dtype) {
  std::vector<Value*> values;
  for (const Term input : inputs) values.push_back(input.value);
  const ValueType type = {ValueType::Kind::tensor, dtype == DType::undefined ? values[0]->dtype() : dtype};
  return {values[0]->graph().emit(nullptr, op_type, op_type, values, type, std::move(attributes))};
}

Term operator+(Term left, Term right) { return !left ? right : !right ? left : emit("Add", {left, right}); }
Term operator-(Term left, Term right) { return right ? emit("Sub", {left, right}) : left; }
Term operator*(Term left, Term right) { return emit("Mul", {left, right}); }
Term operator/(Term left, Term right) { return emit("Div", {left, right}); }
Term operator-(Term x) { return emit("Neg", {x}); }

// Unlike a comparison, it fuses with the arithmetic around it.
Term heaviside(Term x) {
  return emit("HardSigmoid", {x}, {{"alpha", std::numeric_limits<float>::max()}, {"beta", 0.F}});
}

Term is_equal(Term left, Term right) { return emit("Equal", {left, right}, {}, DType::boolean); }

Term masked(Term condition, Term x) { return emit("Where", {condition, x, x.number(0)}, {}, DType::fp32); }

Term finite_part(Term x) { return masked(emit("Less", {emit("Abs", {x}), x.number(INFINITY)}, {}, DType::boolean), x); }

Term as_float(Term x) {
  if (!x || x.value->dtype() == DType::fp32) return x;
  return emit("Cast", {x}, {{"to", static_cast<int64_t>(DType::fp32)}}, DType::fp32);
}

Term reshape(Term x, const Shape& shape) {
  return emit("Reshape", {x, x.integers(shape)}, {{"allowzero", int64_t{1}}});
}

Term expand(Term x, const Shape& shape) { return emit("Expand", {x, x.integers(shape)}); }

Term permute(Term x, const Shape& perm) { return emit("Transpose", {x}, {{"perm", perm}}); }

Term matrix_transpose(Term x, size_t rank) {
  Shape perm = axis_range(0, rank);
  std::swap(perm[rank - 1], perm[rank - 2]);
  return permute(x, perm);
}

Term slice(Term x, int64_t axis, int64_t start, int64_t length) {
  return emit("Slice", {x, x.integers({start}), x.integers({start + length}), x.integers({axis})});
}

Term concat(const std::vector<Term>& parts, int64_t axis) { return emit("Concat", parts, {{"axis", axis}}); }

Term embed(Term x, const Shape& shape, const Shape& starts, const Shape& whole) {
  if (shape == whole && starts == Shape(shape.size())) return x;
  Shape pads = starts;
  for (size_t axis = 0; axis < shape.size(); ++axis) pads.push_back(whole[axis] - starts[axis] - shape[axis]);
  return emit("Pad", {x, x.integers(pads)});
}

Term scatter_add(Term x, Term positions, const Shape& shape) {
  return reshape(emit("ScatterElements", {x.zeros({element_count(shape)}), reshape(positions, {-1}), reshape(x, {-1})},
                      {{"reduction", std::string("add")}}),
                 shape);
}

Term sum_over(Term x, const Shape& axes) { return axes.empty() ? x : emit("ReduceSum", {x, x.integers(axes)}); }

Term mean_over(Term x, const Shape& axes) { return axes.empty() ? x : emit("ReduceMean", {x, x.integers(axes)}); }

Term sum_to_shape(Term x, const Shape& shape, const Shape& target) {
  const int64_t added = std::ssize(shape) - std::ssize(target);
  Shape axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1 && (axis < added || target[axis - added] == 1)) axes.push_back(axis);
  }
  return added == 0 ? sum_over(x, axes) : reshape(sum_over(x, axes), target);
}

Shape axis_range(size_t first, size_t end) {
  Shape axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape along_axis(size_t axis, size_t rank, int64_t size) {
  Shape shape(rank, 1);
  shape[axis] = size;
  return shape;
}

}  // namespace mpconvert
