// Reductions, the global pools and CumSum.
#include "gradients/rule.h"
#include "kernels/arguments.h"

namespace mpconvert {
namespace {

// With the reduced axes put back, so that its terms broadcast against the input.
class Reduced {
 public:
  explicit Reduced(Vjp& v) : v_(v), kept_(v.shape()) {
    axes = has_trait(v.node, kReduces) ? v.integers("axes", 1) : axis_range(2, v.rank());
    if (!axes.empty() || !v.node.integer("noop_with_empty_axes", 0)) axes = axes_or_all(axes, std::ssize(kept_));
    for (const int64_t axis : axes) kept_[axis] = 1;
  }

  Term gradient() const { return reshape(v_.gradient(), kept_); }
  Term output() const { return reshape(v_.output(), kept_); }
  float count() const {
    return static_cast<float>(element_count(v_.shape())) / static_cast<float>(element_count(kept_));
  }

  Shape axes;

 private:
  Vjp& v_;
  Shape kept_;
};

// Ties share the gradient.
Term extremum_gradient(Vjp& v, const Reduced& r) {
  const Term chosen = as_float(is_equal(v.input(), r.output()));
  return chosen * (r.gradient() / sum_over(chosen, r.axes));
}

void vjp_cumulative_sum(Vjp& v) {
  Attributes attributes = v.node.attributes;
  attributes["reverse"] = int64_t{!v.node.integer("reverse", 0)};
  v.add(0, emit("CumSum", {v.gradient(), v.input(1)}, attributes));
}

#define REDUCED(gradient) \
  [](Vjp& v) {            \
    const Reduced r(v);   \
    v.add(0, gradient);   \
  }
constexpr Reads kReadsAll = kReadsInputs | kReadsOutputs;

constexpr Rule kReductionRules[] = {
    {"ReduceSum", REDUCED(expand(r.gradient(), v.shape()))},
    {"ReduceMean GlobalAveragePool", REDUCED(expand(r.gradient() * (1 / r.count()), v.shape()))},
    {"ReduceMax ReduceMin GlobalMaxPool", REDUCED(extremum_gradient(v, r)), kReadsAll},
    {"ReduceSumSquare", REDUCED(r.gradient() * 2 * v.input()), kReadsInputs},
    {"ReduceL1", REDUCED(r.gradient() * emit("Sign", {v.input()})), kReadsInputs},
    {"ReduceL2", REDUCED(finite_part(r.gradient() / r.output()) * v.input()), kReadsAll},
    {"ReduceProd", REDUCED(r.gradient() * finite_part(r.output() / v.input())), kReadsAll},
    {"ReduceLogSum", REDUCED(expand(r.gradient() * emit("Exp", {-r.output()}), v.shape())), kReadsOutputs},
    {"ReduceLogSumExp", REDUCED(r.gradient() * emit("Exp", {v.input() - r.output()})), kReadsAll},
    {"CumSum", vjp_cumulative_sum},
};
#undef REDUCED

}  // namespace

RuleRows reduction_rules() { return kReductionRules; }

}  // namespace mpconvert
