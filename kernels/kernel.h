// What an operator's implementation sees. An operator is a function that makes a kernel, and a row in a table.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "core/error.h"
#include "core/tensor.h"
#include "graph/traits.h"
#include "kernels/datum.h"

namespace mpconvert {

class Node;

// A node, seen once before any run. It records which attributes were read: one that no kernel read is refused.
// To refuse an attribute's value or a type, throw UnsupportedError while making the kernel.
class Setup {
 public:
  Setup(const Node& node, int64_t opset) : node_(node), opset_(opset) {}

  const Node& node() const { return node_; }
  int64_t opset() const { return opset_; }
  size_t input_count() const;
  size_t output_count() const;
  bool has_input(size_t index) const;
  bool has_output(size_t index) const;
  // As declared or inferred; undefined if unknown.
  DType input_dtype(size_t index) const;

  bool has(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback);
  int64_t integer(std::string_view name);  // required
  float real(std::string_view name, float fallback);
  std::string text(std::string_view name, std::string_view fallback);
  // The position of the attribute's text among `choices`, the first being the default. Any other is refused.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices);
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {});
  std::vector<float> reals(std::string_view name, std::vector<float> fallback = {});
  std::vector<std::string> texts(std::string_view name, std::vector<std::string> fallback = {});
  Tensor tensor(std::string_view name);  // not defined() if absent
  // For attributes that can't change the result of inference.
  void ignore(std::string_view name);
  std::vector<std::string> unread_attributes() const;

 private:
  const Node& node_;
  int64_t opset_;
  std::vector<std::string> read_;
};

// The interpreter's settings and caches, for the kernels that need them.
struct KernelContext;

// One execution of a node. Inputs are dense and row-major. Unless the row says kAnyType, fp16 and bf16 inputs arrive
// widened to fp32, and fp32 outputs are rounded to the node's type afterwards. Bad inputs are InputErrors, to which
// the interpreter adds the node's name and input shapes.
class Call {
 public:
  std::span<Datum> inputs, outputs;  // an omitted input is an empty Datum; an omitted output may be set all the same
  uint64_t seed = 0;                 // for random operators: the same for this node in both graphs of a comparison
  KernelContext* context = nullptr;

  const Tensor& input(size_t index) const;
  // Null if omitted.
  const Tensor* optional(size_t index) const;
  // Allocates an output, uninitialized.
  Tensor& allocate(size_t index, DType dtype, Shape shape);
  // Does nothing if the node has fewer outputs.
  void set(size_t index, Tensor tensor);
};

// Called from several threads at once when samples run in parallel.
using Kernel = std::function<void(Call&)>;

// How a kernel wants its inputs. What an operator means is in graph/traits.h.
// Takes 16-bit floats as they are, and gives its outputs their final type itself.
inline constexpr Traits kAnyType = Traits{1} << kFirstKernelTrait;
// Its first input (with kMovesData, any) may be channels-last, and so may its outputs.
inline constexpr Traits kAnyLayout = kAnyType << 1;
// Large constant inputs arrive unloaded: see kernels/operand.h.
inline constexpr Traits kLoadsWeights = kAnyType << 2;

struct Operator {
  std::string_view name;
  Kernel (*make)(Setup&);
  Traits traits = 0;
  std::string_view domain = {};
};

// Each file of operators ends with its rows, and kernels/operators.cc lists the files.
using OperatorRows = std::span<const Operator>;

// A negative axis counts from the end. An InputError if it is out of range.
size_t normalize_axis(int64_t axis, int64_t rank);

}  // namespace mpconvert
