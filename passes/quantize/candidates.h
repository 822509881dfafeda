// The schemes that a node can take, from its first one up to fp32.
#pragma once

#include "passes/plan.h"
#include "passes/quantize/weight_codes.h"

namespace mpconvert {

// A node's quantized schemes, narrowest first. It points into the prepared graph.
struct Candidates {
  struct Config {
    Scheme scheme;                                        // with no compute type, which is chosen apart
    std::vector<std::shared_ptr<QuantizedWeight>> codes;  // for each weight; equal rules share them
  };
  std::vector<WeightOperand> weights;
  std::vector<Config> configs;
  int64_t weight_readers = 1;     // this node among them
  std::vector<float> bias_shift;  // for the first config's codes; empty if it was not measured

  // Null if the scheme has nothing quantized, or is not one of these.
  const Config* find(const Scheme& scheme) const;
};

// In running order, but for lookups, which come last.
using NodeCandidates = std::vector<std::pair<Node*, Candidates*>>;

// Null if the node has none.
const Candidates* candidates_of(const Plan& plan, const std::string& node);
// Puts the node in a config.
void take_config(NodePlan& entry, const Scheme& scheme);

// One step toward fp32: to the next config, then to float weights, then to fp32 with 16-bit weights, then all fp32.
// False if it is there already.
bool promote(NodePlan& entry, const Node& node, const Plan& plan);

// The bytes that the node's weights take in a scheme.
double weight_bytes(const Node& node, const Scheme& scheme, const Plan& plan);
// What going from one scheme to another adds to the file, if so many readers of the weights go together. Weights that
// other nodes still read stay there.
double added_bytes(const Node& node, const Scheme& from, const Scheme& to, const Plan& plan, int64_t readers = 1);

}  // namespace mpconvert
