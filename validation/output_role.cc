#include "validation/output_role.h"

#include <algorithm>
#include <set>

#include "core/function_ref.h"
#include "core/text.h"
#include "data/decoder.h"
#include "graph/edit.h"
#include "graph/traits.h"
#include "validation/lineage.h"
#include "validation/metrics/tokens.h"
#include "validation/task_judge.h"

namespace mpconvert {
namespace {

using Kind = OutputRole::Kind;

// Whether `found` holds for a node that `value` comes from, looking past those for which `through` does.
bool comes_from(const Value& value, FunctionRef<bool(const Node&)> found, FunctionRef<bool(const Node&)> through) {
  std::set<const Node*> seen;
  std::vector<const Value*> open{&value};
  while (!open.empty()) {
    const Node* node = open.back() ? open.back()->producer() : nullptr;
    open.pop_back();
    if (!node || !seen.insert(node).second) continue;
    if (found(*node)) return true;
    if (!through(*node)) continue;
    open.insert(open.end(), node->inputs().begin(), node->inputs().end());
    for (const Graph* graph : node->subgraphs()) {
      open.insert(open.end(), graph->outputs().begin(), graph->outputs().end());
    }
  }
  return false;
}

// The node that computes the elements, behind those that only hand them on. Null for inputs and constants.
const Node* source_of(const Value& value) {
  const Node* node = value.producer();
  while (node && carried_inputs(*node).size() == 1 && !node->is_any({"Relu", "Clip"})) {
    node = node->input(carried_inputs(*node)[0])->producer();
  }
  return node;
}

bool selects(const Node& node) { return node.is_any({"TopK", "NonMaxSuppression", "NonZero", "Compress", "Unique"}); }

bool is_selection(const Value& value) {
  return comes_from(value, &selects, [](const Node& node) {
    return !carried_inputs(node).empty() || node.is("Cast") || (node.output() && is_integer(node.output()->dtype()));
  });
}

bool has_variable_length(const Value& value) {
  const auto varies = [](const Node& node) { return node.is("Loop") || (selects(node) && !node.is("TopK")); };
  return !value.type.static_shape() && comes_from(value, varies, [](const Node&) { return true; });
}

// Whether the shape is [batch, classes], perhaps followed by ones.
bool is_one_row_each(const Value& value) {
  const auto& shape = value.type.shape;
  return shape && shape->size() >= 2 &&
         std::all_of(shape->begin() + 2, shape->end(), [](const Dim& dim) { return dim.size == 1; });
}

bool is_linear_head(const Value& value) {
  const auto product = [&](const Node& node) {
    return node.is_any({"MatMul", "Gemm", "Einsum", "LogSoftmax", "MatMulInteger"}) ||
           (node.is("Conv") && is_one_row_each(value));
  };
  return comes_from(value, product, [](const Node& node) {
    if (node.is("Div")) return node.constant_input(1) != nullptr;  // a temperature, not a normalization
    return node.is_any({"Add", "Sub", "Mul", "Where", "GlobalAveragePool", "ReduceMean"}) ||
           (carried_inputs(node).size() == 1 && !node.is_any({"Relu", "Clip"}));
  });
}

bool is_named(const Value& value, std::initializer_list<std::string_view> words) {
  const std::string name = lower_case(value.name);
  return std::ranges::any_of(words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

bool is_norm(const Value& value) {
  return comes_from(
      value, [](const Node& node) { return node.is_any({"ReduceL2", "Sqrt"}); },
      [](const Node& node) { return node.is_any({"Add", "Max"}) || carried_inputs(node).size() == 1; });
}

bool is_cache(const Value& value) {
  return is_named(value, {"present", "past", "cache"}) && !is_named(value, {"represent"});
}

bool is_embedding(const Value& value) {
  if (is_named(value, {"embed", "hidden_state", "pooler", "feature", "represent", "latent"})) return true;
  const auto normalizes = [](const Node& node) {
    return (has_trait(node, kNormalization) && !node.is_any({"Softmax", "LogSoftmax", "BatchNormalization"})) ||
           (node.is("Div") && !node.constant_input(1) && is_norm(*node.input(1)));
  };
  return comes_from(value, normalizes, [](const Node& node) {
    const bool affine = node.is_any({"Add", "Mul"}) && (node.constant_input(0) || node.constant_input(1));
    return affine || carried_inputs(node).size() == 1;
  });
}

bool is_waveform(const Value& value) {
  // Shorter than 16 ms at 16 kHz, it is hardly a frame of sound.
  constexpr int64_t kShortestFrame = 256;
  if (is_named(value, {"wav", "audio", "pcm"})) return true;
  const auto& shape = value.type.shape;
  const auto convolves = [](const Node& node) { return node.is_any({"Conv", "ConvTranspose"}); };
  return shape && shape->size() >= 3 && (shape->back().size < 0 || shape->back().size >= kShortestFrame) &&
         std::all_of(shape->begin() + 1, shape->end() - 1, [](const Dim& dim) { return dim.size == 1; }) &&
         comes_from(value, convolves,
                    [](const Node& node) { return node.is("Tanh") || carried_inputs(node).size() == 1; });
}

Kind kind_of(const Value& value) {
  const Node* source = source_of(value);
  if (!is_float(value.dtype()) && value.dtype() != DType::undefined) {
    // Pixels and coordinates are rounded quantities, in which being off by one is a small error.
    const bool rounded = source && source->is_any({"Cast", "QuantizeLinear"}) && is_float(source->input(0)->dtype());
    return rounded && value.dtype() != DType::boolean ? Kind::quantity : Kind::identifiers;
  }
  if (source && source->is_any({"Softmax", "Sigmoid"})) return Kind::probabilities;
  const auto is_exp = [](const Node& node) { return node.is("Exp"); };
  if (source && source->is("Div") && comes_from(*source->input(0), is_exp, [](const Node&) { return false; })) {
    return Kind::probabilities;
  }
  return is_named(value, {"logit"}) || is_linear_head(value) ? Kind::logits : Kind::quantity;
}

int64_t class_axis_of(const Value& value) {
  const Node* node = value.producer();
  while (node && node->is_any({"Identity", "Cast"})) node = node->input(0)->producer();
  if (node && node->is_any({"Softmax", "LogSoftmax"}) && node->has("axis")) return node->integer("axis", -1);
  const bool image = value.type.shape && value.type.shape->size() >= 4;
  const bool channels_last = node && node->is_any({"Transpose", "MatMul"});
  return is_one_row_each(value) || (image && !channels_last) ? 1 : -1;
}

bool holds_scores(const OutputRole& role) {
  return (role.kind == Kind::logits || role.kind == Kind::probabilities) && !role.selection;
}

void find_states(const Model& model, const Budget& budget, std::vector<OutputRole>& roles) {
  std::vector<const Value*> main_outputs;
  for (const Value* output : model.graph->outputs()) {
    if (!budget.ignores(output->name) && !is_cache(*output)) main_outputs.push_back(output);
  }
  if (main_outputs.empty() || roles.size() == 1) return;
  const std::unordered_set<const Node*> live = ancestors_of(main_outputs);
  for (size_t index = 0; index < roles.size(); ++index) {
    const Value& output = *model.graph->outputs()[index];
    roles[index].feeds_others = is_cache(output) || feeds_nodes(output, live);
  }
}

void find_token_scores(const Model& model, std::vector<OutputRole>& roles) {
  const auto logits = std::ranges::find(roles, "logits", &OutputRole::name);
  if (logits == roles.end()) return;
  // Behind an encoder the tokens are the original's own, so their perplexity says little.
  logits->predicts_next_token = decoder_form(model) != DecoderForm::none && !reads_encoder(model);
  if (const ModelFolder folder(model); folder.has_architecture("ForCTC")) {
    logits->ctc = std::make_shared<CtcVocabulary>(folder.pad_token(), folder.vocabulary());
  }
}

// A general limit whose metric suits no output can only mean the main outputs.
void choose_tallied_metrics(const Budget& budget, std::vector<OutputRole>& roles) {
  for (const Metric& metric : all_metrics()) {
    if (!metric.tally || (budget.task && &budget.task->metric() == &metric)) continue;
    const auto suits = [&](const OutputRole& role) { return metric.suits && metric.suits(role); };
    const bool suits_none = std::ranges::none_of(roles, suits);
    for (OutputRole& role : roles) {
      const bool limited = metric.limit && budget.limits_of(role.name).*metric.limit;
      const bool meant = budget.outputs.contains(role.name) || (suits_none && !role.feeds_others);
      if (!suits(role) && !(limited && meant)) continue;
      role.tallied.push_back(&metric);
      role.variable_length |= limited && metric.takes_any_length;
    }
  }
}

}  // namespace

std::vector<size_t> carried_inputs(const Node& node) {
  if (has_trait(node, kClamps) || (has_trait(node, kSelects) && !has_trait(node, kMaxPool | kResizes)) ||
      node.is_any({"GatherElements", "GatherND", "Compress"})) {
    return {0};
  }
  if (node.is("Cast") && node.output() && is_float(node.input(0)->dtype()) == is_float(node.output()->dtype())) {
    return {0};
  }
  if (node.is_any({"Mul", "Div"}) && scalar_constant(node.input(1))) return {0};
  if (node.is("Mul") && scalar_constant(node.input(0))) return {1};
  if (node.is_any({"ScatterND", "ScatterElements"}) && node.text("reduction", "none") == "none") return {0, 2};
  std::vector<size_t> all;
  for (size_t index = 0; node.is("Concat") && index < node.inputs().size(); ++index) all.push_back(index);
  return all;
}

std::vector<OutputRole> find_output_roles(const Model& model, const Budget& budget) {
  std::vector<OutputRole> roles;
  for (const Value* value : model.graph->outputs()) {
    OutputRole& role = roles.emplace_back(value->name, kind_of(*value), class_axis_of(*value));
    role.selection = is_selection(*value);
    role.variable_length = has_variable_length(*value);
    if (const Node* node = value->producer(); node && node->is_any({"TopK", "NonZero"})) {
      role.item_axis = node->integer("axis", -1);
    }
    // Caches and states have heads as a fourth axis, and come from products as logits do.
    const bool cache = value->type.shape && value->type.shape->size() > 3 && role.class_axis == 1 &&
                       !is_one_row_each(*value) && !is_named(*value, {"logit"});
    if ((role.kind == Kind::logits || role.kind == Kind::quantity) && !is_named(*value, {"logit"})) {
      role.is_waveform = is_waveform(*value);
      role.is_embedding = !role.is_waveform && !is_cache(*value) && is_embedding(*value);
    }
    const bool no_classes = role.selection || cache || is_cache(*value) || role.is_embedding || role.is_waveform;
    if (role.kind == Kind::logits && no_classes) role.kind = Kind::quantity;
  }
  find_states(model, budget, roles);
  const bool shows_scores = std::any_of(roles.begin(), roles.end(), holds_scores);
  for (size_t index = 0; index < roles.size(); ++index) {
    OutputRole& role = roles[index];
    const bool named = budget.outputs.contains(role.name);
    const Limits& limits = budget.limits_of(role.name);
    const Node* source = source_of(*model.graph->outputs()[index]);
    if (!(limits.max_kl || limits.min_agreement || limits.max_accuracy_drop)) {
      role.ranks_classes = holds_scores(role) && !(source && source->is("Sigmoid"));
    } else if (role.kind != Kind::identifiers && !role.selection) {
      // If the graph shows no scores, a budget on classes can only mean the outputs that there are.
      role.ranks_classes = holds_scores(role) || named || !shows_scores;
    }
  }
  find_token_scores(model, roles);
  choose_tallied_metrics(budget, roles);
  return roles;
}

}  // namespace mpconvert
