#include "gradients/rule.h"

#include <ranges>

#include "core/cast.h"
#include "gradients/backward_builder.h"

namespace mpconvert {

int64_t Vjp::opset() const { return graph_.trace().activity().model().opset(); }

const Shape& Vjp::shape(size_t input) const { return graph_.trace().shape(node.input(input)); }

const Shape& Vjp::output_shape(size_t output) const { return graph_.trace().shape(node.output(output)); }

size_t Vjp::axis(int64_t fallback) const { return normalize_axis(node.integer("axis", fallback), std::ssize(shape())); }

Term Vjp::input(size_t index) { return value(node.input(index)); }

Term Vjp::output(size_t index) { return value(node.output(index)); }

Term Vjp::value(const Value* forward) {
  if (!forward) return {};
  const Trace& trace = graph_.trace();
  read_non_finite_ |= !trace.activity().constant(forward) && !trace.record(forward).finite;
  return graph_.forward_value(forward);
}

Tensor Vjp::known(size_t input) { return graph_.known(node.input(input)); }

Shape Vjp::integers(std::string_view attribute, size_t input) {
  return node.input(input) ? to_integers(known(input)) : node.integers(attribute);
}

Term Vjp::gradient(size_t output) const { return graph_.gradient(node.output(output)); }

bool Vjp::wants(size_t input) const { return graph_.needs_gradient(node.input(input)); }

// A masked element has a gradient of 0, which times its -inf or NaN would spread NaN.
Term Vjp::guarded(Term gradient) const { return read_non_finite_ ? finite_part(gradient) : gradient; }

void Vjp::add(size_t input, Term gradient) {
  if (wants(input) && gradient) graph_.accumulate(node.input(input), guarded(gradient));
}

void Vjp::add_broadcast(size_t input, Term gradient) {
  if (wants(input)) graph_.accumulate(node.input(input), sum_to_shape(guarded(gradient), output_shape(), shape(input)));
}

const Rule* find_rule(const Node& node) {
  static const auto table = [] {
    std::map<std::pair<std::string_view, std::string_view>, const Rule*> rules;
    for (const RuleRows rows : {attention_rules(), elementwise_rules(), image_rules(), matrix_rules(), movement_rules(),
                                normalization_rules(), quantization_rules(), recurrent_rules(), reduction_rules()}) {
      for (const Rule& rule : rows) {
        for (const auto name : std::views::split(rule.operators, ' '))
          rules[{rule.domain, {name.begin(), name.end()}}] = &rule;
      }
    }
    return rules;
  }();
  const auto found = table.find({node.domain, node.op_type});
  return found == table.end() ? nullptr : found->second;
}

}  // namespace mpconvert
