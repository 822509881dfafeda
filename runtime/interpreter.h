// Runs a graph as it is written: 16-bit values are really rounded, and quantized ones follow ONNX's definition.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "core/function_ref.h"
#include "graph/graph.h"
#include "kernels/datum.h"
#include "runtime/run_settings.h"

namespace mpconvert {

// Watches one run, on the thread that started it. Nodes inside If, Loop and Scan are reported each time they run.
class Observer {
 public:
  virtual ~Observer() = default;
  // A watched graph input or node output: dense and row-major, with fp16 and bf16 widened to fp32.
  // For a sequence, each of its tensors. The observer may keep the tensor.
  virtual void on_value(const Value& /*value*/, const Tensor& /*tensor*/) {}
  // A product (convolution, matrix product, Einsum, attention, recurrent cell) has run.
  virtual void on_work(const Node& /*node*/, int64_t /*multiply_adds*/) {}
};

// The values that observers get. The others may be fused away, so watch few. Empty: none.
using WatchList = std::function<bool(const Value&)>;

// A run in progress: the values that are live between two of the main graph's nodes. Copies are cheap and independent.
struct Frame {
  size_t position = 0;                // the index in Graph::nodes() of the next node
  uint64_t sample = 0;                // seeds the random operators
  std::map<std::string, Datum> live;  // by name; constants are not among them
  // Leaves `live` as the interpreter holds it, which saves a copy of each value. Then only that interpreter can go on.
  bool keeps_representation = false;
};

// What can't be run, one line for each operator, type or attribute. Empty if the model can.
std::vector<std::string> find_unsupported(const Model& model);

// All methods may be called from several threads at once.
class Interpreter {
 public:
  // The model must outlive the interpreter, unedited, with its functions inlined and its types inferred.
  // An UnsupportedError that lists all of find_unsupported(). Cheap: weights are read when first used.
  explicit Interpreter(const Model& model, const RunSettings& settings = {}, const WatchList& watched = {});
  ~Interpreter();

  // The graph's outputs in order: dense, row-major, in their declared types.
  std::vector<Datum> run(const Feed& feed, Observer* observer = nullptr, uint64_t sample = 0) const;

  // The same in steps. advance() runs the nodes from frame.position up to `end`, exclusive. A frame may go on in
  // another graph's interpreter, once `position` is set for it, if it holds what live_names() asks for there.
  Frame start(const Feed& feed, Observer* observer = nullptr, uint64_t sample = 0) const;
  void advance(Frame& frame, size_t end, Observer* observer = nullptr) const;
  std::vector<Datum> finish(Frame frame, Observer* observer = nullptr) const;
  std::vector<std::string> live_names(size_t position) const;

  // Calls body(index) for every sample: several at once if the model is small enough to gain by it, else in order
  // with all threads on each. The choice depends on the model and thread count alone, so results are repeatable.
  void for_each_sample(size_t count, FunctionRef<void(size_t)> body) const;

 private:
  struct Program;
  std::unique_ptr<Program> program_;
};

// Runs one node whose inputs are all constants, for folding. Throws as a run does.
std::vector<Datum> evaluate_constant_node(const Node& node, int64_t opset);

// The node's multiply-adds by its static shapes: 0 if it is no linear layer, absent if a needed dimension is unknown.
// `unknown_dim`, if positive, stands in for such dimensions.
std::optional<int64_t> static_multiply_adds(const Node& node, int64_t unknown_dim = 0);

}  // namespace mpconvert
