// What an output means. This decides how it is compared.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// What turns a CTC model's classes into words.
struct CtcVocabulary {
  int64_t blank = -1;  // -1: the original's most frequent class
  std::vector<std::string> tokens;
};

// The four numbers of a box: two corners, a centre and a size, or a corner and a size.
enum class BoxFormat : uint8_t { xyxy, yxyx, cxcywh, xywh };
inline constexpr const char* kBoxFormatNames[] = {"xyxy", "yxyx", "cxcywh", "xywh"};

struct OutputMeaning {
  enum class Kind : uint8_t {
    quantity,       // compared as numbers
    logits,         // the same, but an offset common to a row is not signal
    probabilities,  // a softmax, or independent sigmoids
    identifiers,    // classes, indices and flags: equal or not
  };
  std::string name;
  Kind kind = Kind::quantity;
  int64_t class_axis = -1;
  bool is_sigmoid = false;  // its classes don't exclude each other
  // It lists what a TopK, NonMaxSuppression or the like has picked, so near ties may change its order.
  bool selection = false;
  // Set if its rows keep the order of such a node, whatever is computed from them. Outputs with one selector are paired
  // together.
  std::string selector;
  std::optional<int64_t> item_axis;  // of those rows
  bool has_columns_first = false;    // they lie along the last axis, and their columns along the one before
  // Its length depends on the data, so rounding may change it.
  bool variable_length = false;
  bool is_embedding = false, is_waveform = false;
  bool is_score = false;                     // candidates are ranked by it
  bool is_boxes = false;                     // perhaps joined with their scores
  std::optional<BoxFormat> box_format;       // if --role states it
  bool is_state = false;                     // it is fed back as an input of the next call
  std::string continues;                     // of a language model's logits: the input whose next tokens they score
  std::shared_ptr<const CtcVocabulary> ctc;  // set for the scores of a CTC model
  bool is_stated = false;                    // by --role
  std::string why;                           // what shows this meaning

  bool holds_scores() const { return (kind == Kind::logits || kind == Kind::probabilities) && !selection; }
  bool is_unordered() const { return selection || !selector.empty(); }
  // As --role spells it, or "identifiers" or "selection".
  std::string_view role() const;
};

// By the nodes that make the output, and by its name where those leave it open.
OutputMeaning infer_meaning(const Value& output);

// Replaces what was inferred. An InputError for an unknown role.
void state_role(OutputMeaning& meaning, std::string_view role);

// The inputs whose elements the node hands on, unchanged or all treated alike. Empty for other nodes.
std::vector<size_t> carried_inputs(const Node& node);

}  // namespace mpconvert
