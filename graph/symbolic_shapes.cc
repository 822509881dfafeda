#include "graph/symbolic_shapes.h"

#include <algorithm>

#include "core/cast.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

constexpr int64_t kLongestShape = 16, kSymbols = int64_t{1} << 32;

const Shape* find(const std::unordered_map<const Value*, Shape>& known, const Value* value) {
  const auto found = known.find(value);
  return found == known.end() ? nullptr : &found->second;
}

// Null unless the index is within the list, counted from either end.
const int64_t* element_at(const Shape& list, int64_t index) {
  const int64_t size = std::ssize(list);
  return index >= -size && index < size ? &list[(index + size) % size] : nullptr;
}

}  // namespace

SymbolicShapes::SymbolicShapes(const Graph& graph) {
  for (const Value* input : graph.inputs()) add(*input, {});
  for (const Value* value : graph.constants()) {
    const Weight& weight = *value->constant;
    if (value->is_input()) continue;
    shapes_[value] = weight.shape();
    if (weight.dtype() != DType::int64 || weight.shape().size() > 1 || weight.size() > kLongestShape) continue;
    if (Shape list = to_integers(weight.load()); std::ranges::none_of(list, is_symbol)) contents_[value] = list;
  }
  for (const Node* node : graph.nodes()) {
    for (const Value* output : node->outputs()) {
      if (output) add(*output, output == node->output() ? infer_shape(*node) : std::nullopt);
    }
    if (const std::optional<Shape> list = infer_contents(*node)) contents_[node->output()] = *list;
  }
}

bool SymbolicShapes::is_symbol(int64_t element) { return element < INT64_MIN + kSymbols; }
const Shape* SymbolicShapes::shape_of(const Value* value) const { return find(shapes_, value); }
const Shape* SymbolicShapes::contents_of(const Value* value) const { return find(contents_, value); }

void SymbolicShapes::add(const Value& value, std::optional<Shape> shape) {
  if (!shape && value.type.shape) {
    shape.emplace();
    for (const Dim& dim : *value.type.shape) shape->push_back(dim.size >= 0 ? dim.size : next_symbol_++);
  }
  if (shape) shapes_[&value] = std::move(*shape);
}

// Either of two different symbols may be 1, so their result is a third.
std::optional<Shape> SymbolicShapes::broadcast(const Node& node) {
  Shape result;
  for (const Value* input : node.inputs()) {
    const Shape* shape = shape_of(input);
    if (!shape) return std::nullopt;
    if (shape->size() > result.size()) result.insert(result.begin(), shape->size() - result.size(), 1);
    auto size = result.end() - std::ssize(*shape);
    for (const int64_t own : *shape) {
      if (own != 1 && own != *size && (*size == 1 || is_symbol(*size))) {
        *size = *size == 1 || !is_symbol(own) ? own : next_symbol_++;
      }
      ++size;
    }
  }
  return result;
}

std::optional<Shape> SymbolicShapes::infer_shape(const Node& node) {
  const Shape *first = shape_of(node.input(0)), *listed = contents_of(node.input(1));
  if (node.is("Reshape") && listed) {
    Shape shape = *listed;
    for (int64_t& size : shape) size = size > 0 || is_symbol(size) ? size : next_symbol_++;
    return shape;
  }
  if (has_trait(node, kBroadcasts)) return broadcast(node);
  if (!first || !node.domain.empty()) return std::nullopt;
  if (has_trait(node, kElementwise | kNormalization)) return *first;
  Shape shape = *first;
  if (const Shape perm = node.is("Transpose") ? node.integers("perm") : Shape{};
      !perm.empty() && perm.size() == shape.size()) {
    for (size_t axis = 0; axis < perm.size(); ++axis) {
      const int64_t* size = element_at(*first, perm[axis]);
      if (!size) return std::nullopt;
      shape[axis] = *size;
    }
    return shape;
  }
  if (const Shape* second = shape_of(node.input(1));
      node.is("MatMul") && second && second->size() == 2 && !shape.empty()) {
    shape.back() = second->back();
    return shape;
  }
  if (has_trait(node, kReduces) && node.integer("keepdims", 1) != 0 && !shape.empty() &&
      (listed ? *listed : node.integers("axes")) == Shape{-1}) {
    shape.back() = 1;
    return shape;
  }
  return std::nullopt;
}

std::optional<Shape> SymbolicShapes::infer_contents(const Node& node) const {
  if (node.is("Shape") && node.attributes.empty() && shape_of(node.input(0))) return *shape_of(node.input(0));
  const Shape* own = shape_of(node.output());
  if (!own || own->size() > 1 || node.inputs().empty()) return std::nullopt;
  std::vector<Shape> lists;
  for (const Value* input : node.inputs()) {
    if (!contents_of(input)) return std::nullopt;
    lists.push_back(*contents_of(input));
  }
  if (has_trait(node, kReshapes)) return lists[0];
  Shape result;
  const bool is_even = std::ranges::all_of(lists, [&](const Shape& list) { return list.size() == lists[0].size(); });
  if (node.is("Concat")) {
    for (const Shape& list : lists) result.insert(result.end(), list.begin(), list.end());
  } else if (node.is("Gather")) {
    for (const int64_t index : lists[1]) {
      if (!element_at(lists[0], index)) return std::nullopt;
      result.push_back(*element_at(lists[0], index));
    }
  } else if (node.is("Equal") && is_even) {
    for (size_t at = 0; at < lists[0].size(); ++at) {
      // PyTorch's expand() compares sizes with -1, which no symbol is.
      const auto [low, high] = std::minmax(lists[0][at], lists[1][at]);
      if (is_symbol(low) && (is_symbol(high) || high >= 0)) return std::nullopt;
      result.push_back(low == high);
    }
  } else if (node.is("Where") && is_even) {
    for (size_t at = 0; at < lists[0].size(); ++at) result.push_back(lists[lists[0][at] ? 1 : 2][at]);
  } else {
    return std::nullopt;
  }
  return result;
}

}  // namespace mpconvert
