// A backward graph, ready to run. It serves all samples with the same shapes and branches.
#pragma once

#include "gradients/backward_builder.h"

namespace mpconvert {

class BackwardGraph {
 public:
  BackwardGraph(const Trace& trace, const Feed& seeds, const RunSettings& settings);

  bool serves(const Trace& trace, const Feed& seeds) const;
  void run(const Trace& trace, const Feed& seeds, FunctionRef<void(const std::string&, const Tensor&)> visit) const;

 private:
  class Run;
  struct CutSeed {
    const Cut* cut;
    const std::string* name;
  };

  uint64_t signature_;
  BackwardModel backward_;
  std::unordered_map<const Value*, CutSeed> cut_seeds_;
  std::optional<Interpreter> interpreter_;
};

}  // namespace mpconvert
