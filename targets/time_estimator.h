// Stands in for the runtime's profile, where the target's machine is not at hand.
#pragma once

#include "runtime/ort/ort_runner.h"

namespace mpconvert {

class TimeEstimator {
 public:
  virtual ~TimeEstimator() = default;

  // What each node of the model takes on this feed, once the runtime has fused what it can, in running order. Only the
  // ratios of these times mean anything. Throws as the interpreter does.
  virtual std::vector<KernelTime> estimate(const Model& model, const Feed& feed) const = 0;
};

}  // namespace mpconvert
