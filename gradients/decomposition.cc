#include <algorithm>
#include <set>

#include "core/cast.h"
#include "gradients/cut.h"
#include "gradients/term.h"
#include "graph/clone.h"
#include "graph/edit.h"
#include "graph/function_body.h"
#include "graph/onnx_tools.h"
#include "graph/unroll_cells.h"

namespace mpconvert {
namespace {

// Each step's gradient is padded to the whole sequence, so the work grows with the square of this.
constexpr int64_t kMostUnrolledSteps = 1024;

// In fp32, for the shapes of this trace.
std::optional<Model> unrolled(const Node& node, const std::vector<Value*>& targets, const Trace& trace,
                              FunctionRef<Tensor(const Value*)> known) {
  constexpr size_t kFirstWeight = 1, kLastWeight = 3, kLengths = 4;
  Model model = isolate_node(node, distinct_arguments(node), {{"", kBackwardOpset}});
  Node& cell = *model.graph->first_node();
  std::vector<Value*> inputs;
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    const Value* input = node.input(index);
    if (!input) continue;
    if (index == kLengths) {
      const auto is_whole = [&](int64_t length) { return length == trace.shape(node.input(0))[0]; };
      if (!std::ranges::all_of(to_integers(known(input)), is_whole)) return {};
      cell.set_input(index, nullptr);
    } else if (index >= kFirstWeight && index <= kLastWeight) {
      if (std::ranges::count(targets, input) > 0) return {};
      cell.input(index)->set_constant(cast(known(input), DType::fp32));
    } else if (std::ranges::count(inputs, cell.input(index)) == 0) {
      inputs.emplace_back(cell.input(index))->type = ValueType::tensor(DType::fp32, trace.shape(input));
    }
  }
  model.graph->set_inputs(std::move(inputs));
  for (Value* output : model.graph->outputs()) output->type = {ValueType::Kind::tensor, DType::fp32};
  model.ir_version = trace.activity().model().ir_version;
  if (unroll_cells(model, kMostUnrolledSteps, [](const Node&) { return true; }) == 0) return {};
  infer_types(model);
  return model;
}

std::optional<Model> decomposed(const Node& node, const std::vector<Value*>& targets, const Trace& trace,
                                FunctionRef<Tensor(const Value*)> known) {
  if (has_trait(node, kRecurrent)) return unrolled(node, targets, trace, known);
  std::optional<FunctionBody> body = function_body(node, trace.activity().model().opset());
  if (!body || !find_unsupported(body->model).empty()) return {};
  return std::move(body->model);
}

}  // namespace

CutFunction by_decomposition(const Node& node, const std::vector<Value*>& targets, const Trace& trace,
                             FunctionRef<Tensor(const Value*)> known, const RunSettings& settings) {
  std::optional<Model> body = decomposed(node, targets, trace, known);
  if (!body) return {};
  const auto model = std::make_shared<const Model>(std::move(*body));
  std::vector<std::string> roots;
  for (const Value* output : model->graph->outputs()) roots.push_back(output->name);
  std::set<std::string> names;
  for (const Value* target : targets) names.insert(target->name);
  const Gradients gradients(*model, roots, [&](const Value& value) { return names.contains(value.name); }, settings);
  return [model, gradients](const Feed& arguments, const Feed& seeds, uint64_t sample) {
    Feed results;
    gradients.forward(arguments, sample).backward(seeds, [&](const std::string& name, const Tensor& gradient) {
      results[name] = gradient;
    });
    return results;
  };
}

}  // namespace mpconvert
