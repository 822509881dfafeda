// An operator's vector-Jacobian product (VJP) is a function that emits nodes, and a row in its family's table.
#pragma once

#include "gradients/term.h"
#include "kernels/kernel.h"

namespace mpconvert {

class BackwardBuilder;

// One node of a forward run, as its rule sees it.
class Vjp {
 public:
  Vjp(BackwardBuilder& graph, const Node& forward) : node(forward), graph_(graph) {}

  const Node& node;

  // Of the forward model.
  int64_t opset() const;
  const Shape& shape(size_t input = 0) const;
  size_t rank(size_t input = 0) const { return shape(input).size(); }
  const Shape& output_shape(size_t output = 0) const;
  // The attribute `axis`, as an axis of the first input.
  size_t axis(int64_t fallback) const;

  // Forward values, with floats as fp32. None if omitted. The rule's row must say which active ones it reads.
  Term input(size_t index = 0);
  Term output(size_t index = 0);
  Term value(const Value* forward);
  // The elements of an input, now. The backward graph then serves only the samples that have the same.
  Tensor known(size_t input);
  // A list that old opsets give as an attribute, and new ones as an input. Empty if omitted.
  Shape integers(std::string_view attribute, size_t input);

  // None if the seeds don't depend on that output.
  Term gradient(size_t output = 0) const;
  bool wants(size_t input) const;
  // Adds to an input's gradient, if that is wanted.
  void add(size_t input, Term gradient);
  // The same from a gradient of the first output's shape, to which the input was broadcast.
  void add_broadcast(size_t input, Term gradient);
  // For element-wise functions of one input.
  void chain(Term derivative) { add(0, gradient() * derivative); }

 private:
  Term guarded(Term gradient) const;

  BackwardBuilder& graph_;
  bool read_non_finite_ = false;
};

// Which of the values that have gradients a rule reads. Shapes, and the other inputs, are always there.
using Reads = uint8_t;
inline constexpr Reads kReadsInputs = 1, kReadsOutputs = 2;
inline constexpr Reads kReadsOtherInputs = 4;  // each only for the gradients of the others, as in a product
inline constexpr Reads kReadsLaterInputs = 8;  // all but the first

constexpr uint32_t input_bits(std::initializer_list<int> inputs) {
  uint32_t bits = 0;
  for (const int input : inputs) bits |= 1U << input;
  return bits;
}
inline constexpr uint32_t kAllButFirst = ~input_bits({0});

struct Rule {
  std::string_view operators;  // separated by spaces
  // With kReadsInputs, it may throw an UnsupportedError before it emits anything. The node is then probed.
  void (*apply)(Vjp&);
  Reads reads = 0;
  uint32_t probed_inputs = 0;  // usually weights; where they are computed, probing gives their gradients
  std::string_view domain = {};

  bool leaves_to_probe(size_t input) const { return input < 32 && (probed_inputs >> input & 1); }
};

using RuleRows = std::span<const Rule>;
RuleRows attention_rules();
RuleRows elementwise_rules();
RuleRows image_rules();
RuleRows matrix_rules();
RuleRows movement_rules();
RuleRows normalization_rules();
RuleRows quantization_rules();
RuleRows recurrent_rules();
RuleRows reduction_rules();

// Null if there is none.
const Rule* find_rule(const Node& node);

}  // namespace mpconvert
