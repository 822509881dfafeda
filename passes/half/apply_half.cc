#include "passes/half/apply_half.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "graph/edit.h"
#include "graph/traits.h"
#include "passes/half/magnitudes.h"
#include "passes/half/masks.h"
#include "passes/half/scale_algebra.h"
#include "passes/half/slots.h"
#include "passes/half/versions.h"

namespace mpconvert {
namespace {

bool is_float_tensor(const Value* value) {
  return value && value->type.kind == ValueType::Kind::tensor && is_compute_float(value->dtype());
}

class HalfRewriter {
 public:
  HalfRewriter(Rewritten& rewritten, const Plan& plan, const PassSettings& settings)
      : rewritten_(rewritten),
        plan_(plan),
        settings_(settings),
        opset_(rewritten.model.opset()),
        versions_(rewritten, settings.half) {}

  void run() {
    Graph& graph = *rewritten_.model.graph;
    for (const Node* node : graph.all_nodes()) {
      if (const NodePlan* entry = plan_of(*node); entry && is_compute_float(entry->scheme.compute)) {
        const DType dtype = entry->scheme.compute;
        if (dtype != native_dtype(*node) && can_compute_in(*node, dtype, opset_)) new_dtypes_[node] = dtype;
      }
    }
    soften_masks_that_narrow();
    const DType narrow = requested_scheme(settings_).compute;
    rewrite_main(graph, settings_.half.convert_io ? narrow : DType::undefined);
    for (Node* node : spare_casts_) {
      if (!node->output() || (node->output()->is_output() && !node->input(0)->producer())) continue;
      replace_value(node->output(), node->input(0));
      node->graph().erase(node);
    }
    for (auto node = bypassed_casts_.rbegin(); node != bypassed_casts_.rend(); ++node) {
      const Value* output = (*node)->output();
      if (output && output->uses().empty() && !output->is_output()) (*node)->graph().erase(*node);
    }
    versions_.tidy_constants();
  }

 private:
  const NodePlan* plan_of(const Node& node) const {
    const auto found = plan_.nodes.find(node.name);
    return found == plan_.nodes.end() ? nullptr : &found->second;
  }

  // Undefined if the node keeps its types.
  DType new_dtype(const Node* node) const {
    const auto found = new_dtypes_.find(node);
    return found == new_dtypes_.end() ? DType::undefined : found->second;
  }

  DType original_dtype(const Value* value) const {
    const auto found = original_dtypes_.find(value);
    return found == original_dtypes_.end() ? value->dtype() : found->second;
  }

  void retype(Value* value, DType dtype, int exponent) {
    original_dtypes_.emplace(value, value->dtype());
    value->type.dtype = dtype;
    value->scale = std::ldexp(1.0F, exponent);
  }

  void soften_masks_that_narrow() {
    if (new_dtypes_.empty()) return;
    const Masks masks = find_masks(rewritten_.model);
    std::vector<const Node*> touching(masks.nodes.begin(), masks.nodes.end());
    for (const Value* source : masks.sources) touching.push_back(source->producer());
    const auto narrow =
        std::find_if(touching.begin(), touching.end(), [&](const Node* node) { return is_half(new_dtype(node)); });
    if (narrow == touching.end()) return;
    for (std::string& note : soften_masks(masks, new_dtype(*narrow))) rewritten_.notes.push_back(std::move(note));
  }

  // Outputs keep their names, so their producers write to new values and the old ones are reconnected at the end.
  void rewrite_main(Graph& graph, DType io_dtype) {
    const std::vector<Value*> outputs = graph.outputs();
    const HalfSettings& half = settings_.half;
    const auto is_clipped = [&](const Value* output) {
      return half.gradient_clip && std::count(half.gradient_outputs.begin(), half.gradient_outputs.end(), output->name);
    };
    for (Value* input : graph.inputs()) {
      if (io_dtype != DType::undefined && is_float_tensor(input)) retype(input, io_dtype, 0);
    }
    std::vector<std::pair<Value*, Value*>> detached;
    for (Value* output : outputs) {
      Node* producer = output->producer();
      if (!is_float_tensor(output)) continue;
      if (output->constant && io_dtype != DType::undefined) {
        original_dtypes_.emplace(output, output->dtype());
        output->set_constant(output->constant->converted(io_dtype));
      }
      if (!producer || (new_dtype(producer) == DType::undefined && io_dtype == DType::undefined && !is_clipped(output)))
        continue;
      const DType inner_dtype = new_dtype(producer) == DType::undefined ? output->dtype() : new_dtype(producer);
      Value* inner = graph.add_value(graph.unique_value_name(cat(output->name, '/', inner_dtype)), output->type);
      inner->origin = output->name;
      producer->set_output(
          std::find(producer->outputs().begin(), producer->outputs().end(), output) - producer->outputs().begin(),
          inner);
      output->replace_uses_with(inner);
      detached.emplace_back(output, inner);
    }
    for (Node* node : graph.nodes()) rewrite(*node);
    for (auto [output, inner] : detached) {
      if (io_dtype != DType::undefined) output->type.dtype = io_dtype;
      if (is_clipped(output)) {
        inner = emit_clamp(versions_.get(inner, DType::fp32, 0, nullptr), static_cast<float>(*half.gradient_clip),
                           nullptr, opset_);
      }
      finished_outputs_.emplace_back(output, versions_.get(inner, output->dtype(), 0, nullptr));
    }
    for (const auto& [output, finished] : finished_outputs_) {
      // One value may end up serving two outputs; the first has taken its place by then.
      const auto earlier = std::find_if(finished_outputs_.begin(), finished_outputs_.end(),
                                        [&](const auto& pair) { return pair.second == finished; });
      replace_value(output, earlier->first == output ? finished : earlier->first);
    }
  }

  void rewrite_subgraph(Graph& graph, DType dtype) {
    std::vector<DType> output_dtypes;
    for (const Value* output : graph.outputs())
      output_dtypes.push_back(dtype == DType::undefined ? original_dtype(output) : dtype);
    for (Value* input : graph.inputs()) {
      if (dtype != DType::undefined && is_float_tensor(input)) retype(input, dtype, 0);
    }
    for (Node* node : graph.nodes()) rewrite(*node);
    for (size_t i = 0; i < output_dtypes.size(); ++i) {
      Value* output = graph.outputs()[i];
      if (!is_float_tensor(output)) continue;
      Value* finished =
          versions_.get(output, output_dtypes[i], 0, &output->graph() == &graph ? nullptr : graph.parent());
      if (&finished->graph() != &graph)
        finished = graph.emit(nullptr, "Identity", finished->name, {finished}, finished->type);
      graph.set_output(i, finished);
    }
  }

  void rewrite(Node& node) {
    const DType dtype = new_dtype(&node);
    const NodeExponents exponents =
        dtype == DType::fp16 ? node_exponents(node, plan_) : NodeExponents{std::vector<int>(node.inputs().size())};
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (is_float_tensor(node.input(i))) node.set_input(i, input_for(node, i, exponents.inputs[i]));
    }
    for (Graph* subgraph : node.subgraphs()) rewrite_subgraph(*subgraph, dtype);
    if (dtype != DType::undefined) {
      for (size_t i = 0; i < node.outputs().size(); ++i) {
        if (output_slot(node, i, opset_) == Slot::follows) retype(node.output(i), dtype, exponents.output);
      }
      if (node.output() && node.output()->dtype() == dtype) set_type_attribute(node, dtype);
      if (!exponents.inputs.empty() && exponents.inputs[0] != 0 && scale_law(node) == ScaleLaw::normalizing) {
        node.attributes.insert_or_assign("epsilon", std::ldexp(node.real("epsilon", 1e-5F), 2 * exponents.inputs[0]));
      }
    }
    if (node.is("Cast") && is_float_tensor(node.output())) {
      const bool was_needed = original_dtype(node.input(0)) != original_dtype(node.output());
      const bool is_spare =
          node.input(0)->dtype() == node.output()->dtype() && (was_needed || dtype != DType::undefined);
      (is_spare ? spare_casts_ : bypassed_casts_).push_back(&node);
    }
  }

  Value* input_for(Node& node, size_t index, int exponent) {
    Value* input = node.input(index);
    const Slot slot = input_slot(node, index, opset_);
    if (slot == Slot::any) {
      const bool will_do = has_trait(node, kReadsShape) || held_exponent(*input) == exponent;
      return will_do ? input : versions_.get(input, DType::fp32, exponent, &node);
    }
    if (slot == Slot::fixed) return versions_.get(input, original_dtype(input), 0, &node);
    const DType dtype = new_dtype(&node) == DType::undefined ? original_dtype(input) : new_dtype(&node);
    if (!input->constant) return versions_.get(input, dtype, exponent, &node);

    if (node.is("Clip") && index > 0 && is_half(dtype))
      input = bound_within(input, std::ldexp(info(dtype).highest, -exponent));
    const NodePlan* entry = plan_of(node);
    const bool is_weight = entry && input->constant->size() >= kLeastStoredWeight;
    return versions_.get(input, dtype, exponent, &node, is_weight ? entry->scheme.weights : DType::undefined);
  }

  // Exporters write "no bound" as the largest float. The type's own limit means the same.
  Value* bound_within(Value* bound, double limit) {
    if (measure_magnitudes(*bound->constant).largest <= limit) return bound;
    rewritten_.notes.push_back(cat("Clip bound ", quote(bound->name), " is limited to ±", limit));
    return bound->graph().add_constant(bound->name, saturated(*bound->constant, static_cast<float>(limit)));
  }

  Rewritten& rewritten_;
  const Plan& plan_;
  const PassSettings& settings_;
  const int64_t opset_;
  Versions versions_;
  std::unordered_map<const Node*, DType> new_dtypes_;
  std::unordered_map<const Value*, DType> original_dtypes_;
  std::vector<Node*> spare_casts_, bypassed_casts_;
  std::vector<std::pair<Value*, Value*>> finished_outputs_;
};

}  // namespace

void apply_half(Rewritten& rewritten, const Plan& plan, const PassSettings& settings) {
  HalfRewriter(rewritten, plan, settings).run();
}

}  // namespace mpconvert
