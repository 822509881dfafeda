// Writes the QuantizeLinear and DequantizeLinear nodes of activations and biases, and their constants.
#pragma once

#include <map>
#include <tuple>

#include "passes/quantize/grid.h"

namespace mpconvert {

class QdqWriter {
 public:
  explicit QdqWriter(Model& model) : model_(model) {}

  // Quantizes a value where it is made. Its name, readers and place among the outputs pass to the pair's result.
  void quantize_at_source(Value& value, const Grid& grid);
  // Gives one reader a quantized copy of its input, which later readers in its graph share. True if the pair is new.
  bool quantize_for(Use use, const Grid& grid);
  // Stores a constant input as codes with one scale, which is returned.
  float quantize_constant(Use use, DType format);

  // int32 codes -> DequantizeLinear. False, with nothing written, if one does not fit.
  bool set_integer_bias(Use bias, const std::vector<float>& values, const std::vector<float>& scales);
  void set_float_bias(Use bias, const std::vector<float>& values);

  // Equal contents are stored once in each graph.
  Value* constant(Graph& graph, const std::string& stem, const Weight& weight);
  Value* floats(Graph& graph, const std::string& stem, const std::vector<float>& values, Shape shape, DType dtype);
  Value* zero_points(Graph& graph, DType dtype, int value, const Shape& shape);

 private:
  // The inputs and attributes of the DequantizeLinear that restores a value.
  struct Quantized {
    std::vector<Value*> inputs;
    Attributes attributes;
  };
  Quantized quantize(Graph& graph, Node* position, Value& value, const Grid& grid, const std::string& stem);
  Quantized quantize_at_run_time(Graph& graph, Node* position, Value& value, const Grid& grid, const std::string& stem);
  Quantized quantize_blocks(Graph& graph, Node* position, Value& value, const Grid& grid, const std::string& stem);

  Model& model_;
  std::map<std::pair<const Graph*, uint64_t>, Value*> constants_;
  std::map<std::tuple<const Graph*, const Value*, DType>, Value*> dequantized_;
};

// A scalar for one element, as QuantizeLinear's scale must be.
inline Shape vector_shape(size_t size) { return size == 1 ? Shape{} : Shape{static_cast<int64_t>(size)}; }

}  // namespace mpconvert
