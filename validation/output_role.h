// What an output means, as far as the graph shows it. This decides how it is compared.
#pragma once

#include "graph/graph.h"
#include "validation/budget.h"

namespace mpconvert {

struct CtcVocabulary;
struct Metric;

struct OutputRole {
  enum class Kind : uint8_t {
    quantity,       // compared as numbers
    logits,         // the same, but an offset common to a row is not signal
    probabilities,  // a softmax, or independent sigmoids
    identifiers,    // classes, indices and flags: equal or not
  };
  std::string name;
  Kind kind = Kind::quantity;
  int64_t class_axis = -1;
  // Whether KL divergence, top-1 agreement and accuracy are measured on it.
  bool ranks_classes = false;
  // It lists what a TopK, NonMaxSuppression or the like has picked, so near ties may change its order.
  bool selection = false;
  std::optional<int64_t> item_axis;  // along which it does, if the operator says
  // Its length depends on the data, so rounding may change it.
  bool variable_length = false;
  bool is_embedding = false, is_waveform = false;
  bool predicts_next_token = false;
  std::shared_ptr<const CtcVocabulary> ctc;  // set for the scores of a CTC model
  // A cache, or states that go on into outputs that are judged.
  bool feeds_others = false;
  // The metrics that tally each of its samples themselves.
  std::vector<const Metric*> tallied;
};

// Outputs that are not plainly scores of exclusive classes rank classes only if the budget asks for that.
std::vector<OutputRole> find_output_roles(const Model& model, const Budget& budget);

// The inputs whose elements the node hands on, unchanged or all treated alike. Empty for other nodes.
std::vector<size_t> carried_inputs(const Node& node);

}  // namespace mpconvert
