#include "pipeline/inspect.h"

#include <algorithm>
#include <cmath>

#include "calibration/work.h"
#include "core/cast.h"
#include "core/error.h"
#include "core/log.h"
#include "core/mapped_file.h"
#include "data/dataset.h"
#include "data/signature.h"
#include "graph/declared_shapes.h"
#include "pipeline/open_model.h"
#include "runtime/interpreter.h"
#include "validation/count_work.h"

namespace mpconvert {
namespace {

float max_finite_magnitude(const Weight& weight) {
  float largest = 0;
  weight.stream([&](const Tensor& part) {
    const Tensor floats = cast(part, DType::fp32);
    for (const float value : floats.values<float>()) {
      if (std::abs(value) > largest && std::isfinite(value)) largest = std::abs(value);
    }
  });
  return largest;
}

void add_weight(Inspection& inspection, const std::string& name, const Weight& weight, const Node* reader) {
  inspection.parameter_count += weight.size();
  inspection.weight_bytes += weight.byte_size();
  inspection.weight_bytes_by_type[weight.dtype()] += weight.byte_size();
  if (weight.dtype() != DType::fp32 && weight.dtype() != DType::bf16) return;
  const double magnitude = max_finite_magnitude(weight);
  const bool too_large = magnitude > info(DType::fp16).highest;
  if (too_large || (magnitude > 0 && magnitude < info(DType::fp16).smallest_normal)) {
    inspection.risky_constants.push_back({name, reader ? cat(*reader) : "", magnitude, too_large});
  }
}

void add_weights(Inspection& inspection, const Model& model) {
  for (const Graph* graph : model.graph->all_graphs()) {
    for (const Value* value : graph->constants()) {
      add_weight(inspection, value->name, *value->constant, value->uses().empty() ? nullptr : value->uses()[0].node);
    }
  }
  for (const Node* node : model.graph->all_nodes()) {
    for (const auto& [name, attribute] : node->attributes) {
      if (const auto* weight = std::get_if<Weight>(&attribute)) add_weight(inspection, name, *weight, node);
    }
  }
}

void add_operators(Inspection& inspection, const Model& model) {
  std::map<std::string, uint64_t> counts;
  for (const Node* node : model.graph->all_nodes()) {
    ++counts[node->domain.empty() ? node->op_type : cat(node->domain, '.', node->op_type)];
    ++inspection.node_count;
  }
  inspection.operators.assign(counts.begin(), counts.end());
  std::stable_sort(inspection.operators.begin(), inspection.operators.end(),
                   [](const auto& left, const auto& right) { return left.second > right.second; });
}

// Absent if a shape is unknown, or if branches and loops decide how often a linear layer runs.
std::optional<int64_t> multiply_adds_by_shape(const Model& model) {
  int64_t total = 0;
  for (const Node* node : model.graph->all_nodes()) {
    const std::optional<int64_t> count = static_multiply_adds(*node);
    if (!count || (*count && node->graph().parent())) return std::nullopt;
    total += *count;
  }
  return total;
}

void count_by_running(Inspection& inspection, const Model& model, const Options& options) {
  const DatasetPtr sample = subset(synthetic_dataset(model, options.synthetic), {0});
  inspection.multiply_adds = std::llround(total_work(count_work(model, *sample, {})));
  for (const auto& [name, tensor] : sample->load(0)) inspection.counted_at[name] = tensor.shape();
}

}  // namespace

Inspection inspect_model(const Options& options) {
  if (options.model.empty()) throw InputError("name the model to inspect: mpconvert inspect MODEL");
  const Model model = open_model(options.model, options.inputs);
  Inspection inspection{
      .path = options.model, .ir_version = model.ir_version, .opsets = model.opsets, .metadata = model.metadata};
  for (const auto& file : model.files) inspection.file_bytes += file->bytes().size();
  for (const Value* input : model.graph->required_inputs()) inspection.inputs.push_back({input->name, input->type});
  for (const Value* output : model.graph->outputs()) {
    const OutputMeaning& meaning = model.signature->outputs[inspection.outputs.size()];
    inspection.outputs.push_back({output->name, declared_type(*output), std::string(meaning.role()), meaning.why});
  }
  add_operators(inspection, model);
  add_weights(inspection, model);
  inspection.unsupported = find_unsupported(model);

  inspection.multiply_adds = multiply_adds_by_shape(model);
  const bool has_sizes = !options.synthetic.shapes.empty() || !options.synthetic.dims.empty();
  if ((!inspection.multiply_adds || has_sizes) && inspection.unsupported.empty()) {
    try {
      count_by_running(inspection, model, options);
    } catch (const InputError& error) {
      if (has_sizes) throw;
      log_detail(cat("multiply-adds are not counted: ", error.what()));
    }
  }
  return inspection;
}

}  // namespace mpconvert
