// Puts new nodes between existing ones.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// A short, repeatable stem for the names derived from `name`: a small model's names can outweigh its weights.
std::string short_stem(const std::string& name);

// Moves the value's producer to a new value, which is returned, so that other nodes can come between the two.
Value* detach_result(Value& value, std::string_view suffix);
// Makes a new node before `position` the producer of `result`.
Node* produce(Value& result, Node* position, std::string op_type, std::string_view suffix,
              const std::vector<Value*>& inputs);

Value* emit_cast(Graph& graph, Node* position, Value* value, DType dtype, const std::string& stem);
Value* emit_reshape(Graph& graph, Node* position, Value* value, const Shape& shape, const std::string& stem);

// A fusion barrier is a Sum of one term: a copy that ONNX Runtime's optimizer neither removes nor looks through, so
// that nothing is fused across it.
void barrier_on_input(Use use);
void barrier_on_result(Value& value);
// For compilers that remove such a Sum: a Max with the lowest number, which changes no finite value.
void max_barrier_on_result(Value& value);
// Puts one on all that the node computes on and with, but for constants.
void add_fusion_barriers(Node& node);

}  // namespace mpconvert
