// Which dimensions are provably equal, and what the graph's shape arithmetic computes in terms of them. The names that
// a model gives its dimensions are not trusted.
#pragma once

#include <optional>
#include <unordered_map>

#include "graph/graph.h"

namespace mpconvert {

// For the main graph. Each element of a Shape here is a number, or a symbol for a size that is known only at run time.
class SymbolicShapes {
 public:
  explicit SymbolicShapes(const Graph& graph);

  static bool is_symbol(int64_t element);
  // Null if the rank is unknown.
  const Shape* shape_of(const Value* value) const;
  // The elements of an integer scalar or vector; null if any is unknown.
  const Shape* contents_of(const Value* value) const;

 private:
  void add(const Value& value, std::optional<Shape> shape);
  std::optional<Shape> infer_shape(const Node& node);
  std::optional<Shape> broadcast(const Node& node);
  std::optional<Shape> infer_contents(const Node& node) const;

  std::unordered_map<const Value*, Shape> shapes_, contents_;
  int64_t next_symbol_ = INT64_MIN;
};

}  // namespace mpconvert
