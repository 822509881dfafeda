#include "data/task_outputs.h"

#include <algorithm>

#include "data/hugging_face/model_folder.h"
#include "graph/declared_shapes.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

// Whether a Concat starts with four columns, and has more. The lists of several strides may be joined behind that.
bool joins_four_and_more(const Value& output) {
  constexpr Traits kThrough = kRearranges | kCasts;
  for (const Node* node = producer_through(&output, kThrough); node && node->is("Concat");
       node = producer_through(node->input(0), kThrough)) {
    int64_t columns = 0;
    for (const Value* part : node->inputs()) {
      if (columns == 4) return true;
      const int64_t rank = part->type.shape ? std::ssize(*part->type.shape) : 0, axis = node->integer("axis", 0);
      if (rank == 0 || axis >= rank || axis < -rank) break;
      const int64_t own = (*part->type.shape)[(axis + rank) % rank].size;
      if (own < 0) break;
      columns += own;
    }
  }
  return false;
}

// Empty if it holds none.
const char* why_boxes(const Value& output, const OutputMeaning& meaning, bool has_siblings) {
  const std::vector<Dim> shape = declared_type(output).shape.value_or(std::vector<Dim>());
  if (!is_float(output.dtype()) || shape.size() < 2 || (shape.size() != 3 && !meaning.is_unordered())) return "";
  const int64_t width = shape.back().size;
  if (width == 4)
    return has_siblings && (meaning.is_sigmoid || !meaning.holds_scores()) ? "four numbers in each row" : "";
  if (meaning.is_unordered() && (width == 6 || width == 7)) return "picked rows of a box, a score and a class";
  return joins_four_and_more(output) ? "four numbers are joined with scores" : "";
}

}  // namespace

void find_task_outputs(const Model& model, Signature& signature) {
  const bool sees_pictures = std::ranges::count(signature.inputs, InputRole::picture, &ModelInput::role) > 0;
  for (size_t index = 0; index < signature.outputs.size(); ++index) {
    OutputMeaning& meaning = signature.outputs[index];
    const Value& output = *model.graph->outputs()[index];
    if (meaning.is_state) continue;
    if (const std::string why = sees_pictures ? why_boxes(output, meaning, signature.outputs.size() > 1) : "";
        !why.empty()) {
      meaning.kind = OutputMeaning::Kind::quantity;
      meaning.is_boxes = true;
      meaning.is_embedding = false;
      meaning.why = why;
    } else if (index == 0 && meaning.holds_scores() && class_count(model) == 1 &&
               ModelFolder(model).has_architecture("ForSequenceClassification")) {
      meaning.is_score = true;
      meaning.why = "config.json names a classifier, and it has one label";
    }
  }
}

}  // namespace mpconvert
