// Teacher forcing: a converted model whose parts each read the fp32 model's values, so that each errs on its own.
#pragma once

#include <functional>
#include <set>

#include "gradients/gradients.h"
#include "passes/plan.h"

namespace mpconvert {

// A value of the fp32 graph, whose counterpart in a converted model is compared with it.
struct Probe {
  std::string value;
  bool after_rounding = false;  // behind the Q/DQ pair that holds it, where the others end in front of that
};

// Whether the node turns floats into classes, indices, flags or whole numbers, through which no gradient passes.
bool is_decision(const Node& node);

class LocalErrors {
 public:
  // Values named in `cuts` are read from `exact` wherever that has them; here it only shows which it has. An
  // InputError if the result can't be run.
  LocalErrors(const Model& converted, const Branches& branches, const std::set<std::string>& cuts, const Feed& exact,
              const std::vector<Probe>& probes, const RunSettings& settings);

  // For each probe, its counterpart in fp32 and unscaled. Undefined where it has none.
  std::vector<Tensor> run(const Feed& feed, const Feed& exact, uint64_t sample) const;

 private:
  Model model_;
  std::vector<const Value*> fed_;
  std::vector<std::optional<size_t>> outputs_;  // for each probe
  std::optional<Interpreter> interpreter_;
};

}  // namespace mpconvert
