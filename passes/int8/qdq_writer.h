// Writes QuantizeLinear and DequantizeLinear nodes and their constants.
#pragma once

#include <map>
#include <tuple>

#include "passes/int8/grid.h"
#include "passes/int8/product.h"

namespace mpconvert {

class QdqWriter {
 public:
  explicit QdqWriter(int64_t opset) : opset_(opset) {}

  // Quantizes a value where it is made. Its name, readers and place among the outputs pass to the pair's result.
  void quantize_at_source(Value& value, const Grid& grid);
  // Gives one reader a quantized copy of its input, which later readers in its graph share. True if the pair is new.
  bool quantize_for(Use use, const Grid& grid);

  // codes -> DequantizeLinear, for a product that computes on them. `as_unsigned` stores them plus 128.
  void dequantize_weight(Node& node, const WeightOperand& weight, const Weight& codes, const std::vector<float>& scales,
                         bool as_unsigned);
  // codes -> Cast -> Mul, for a node that computes in float. Runtimes fold this when they load the model, whereas
  // they would run a DequantizeLinear on every call, or quantize the node's input to go with it.
  void expand_weight(Node& node, const WeightOperand& weight, const Weight& codes, const std::vector<float>& scales);
  // Gathers codes and scales, so that only the rows that are looked up are ever expanded.
  void expand_rows(Node& gather, const WeightOperand& table, const Weight& codes, const std::vector<float>& scales);
  // int32 codes -> DequantizeLinear.
  void dequantize_bias(Use bias, const std::vector<int32_t>& codes, const std::vector<float>& scales);
  void set_float_bias(Use bias, const std::vector<float>& values);

 private:
  struct Quantized {
    Value *codes, *scale, *zero_point;
  };
  Quantized quantize(Graph& graph, Node* position, Value& value, const Grid& grid, const std::string& stem);
  Quantized quantize_at_run_time(Graph& graph, Node* position, Value& value, DType dtype, const std::string& stem);
  // Equal contents are stored once in each graph.
  Value* constant(Graph& graph, const std::string& stem, const Weight& weight);
  Value* zero_points(Graph& graph, DType dtype, int value, const Shape& shape);

  int64_t opset_;
  std::map<std::pair<const Graph*, uint64_t>, Value*> constants_;
  std::map<std::pair<const Graph*, const Value*>, Value*> dequantized_;
  std::map<std::pair<const Value*, const Value*>, Value*> expanded_;  // by codes and scales
};

// A short, repeatable stem for the names derived from `name`: a small model's names can outweigh its weights.
std::string short_stem(const std::string& name);

// Moves the value's producer to a new value, which is returned, so that other nodes can come between the two.
Value* detach_result(Value& value, std::string_view suffix);
// Makes a new node before `position` the producer of `result`.
void produce(Value& result, Node* position, std::string op_type, std::string_view suffix,
             const std::vector<Value*>& inputs);

}  // namespace mpconvert
