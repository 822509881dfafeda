// A plan as a recipe holds it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/dtype.h"
#include "core/range.h"

namespace mpconvert {

// The part of a plan that a search changed, so that a configuration can replay it without searching.
struct PinnedPlan {
  struct Node {
    DType format = DType::fp32;
    std::optional<DType> weights_dtype;
    bool float_output = false;
    bool expanded = false;  // as in Scheme
  };
  std::string model_sha256;
  std::map<std::string, Node> nodes;
  std::map<std::string, Range> ranges;
  std::map<std::string, int> scale_exponents;
  std::set<std::string> fenced;  // nodes that the runtime must not fuse with those before them
  std::map<std::string, int> kernel_forms;
  std::string way;  // the variant of the settings that an objective chose; empty: none
};

}  // namespace mpconvert
