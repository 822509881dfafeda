#include "pipeline/fix_shapes.h"

#include "core/error.h"
#include "graph/declared_shapes.h"
#include "graph/onnx_tools.h"
#include "pipeline/sample_source.h"

namespace mpconvert {
namespace {

// Synthetic inputs would guess an open size.
void require_stated(const Value& input, const SyntheticSettings& stated) {
  const auto is_stated = [&](const Dim& dim) { return dim.size >= 0 || stated.dims.contains(dim.symbol); };
  if (stated.shapes.contains(input.name) || (input.type.shape && std::ranges::all_of(*input.type.shape, is_stated)))
    return;
  throw InputError("shapes are to be fixed, but input ", quote(input.name), " is ", input.type,
                   "; give --data, --shape or --dim");
}

}  // namespace

void fix_shapes(Model& model, const Options& options) {
  std::vector<Value*> open = model.graph->required_inputs();
  std::erase_if(open, [](const Value* input) {
    return input->type.kind != ValueType::Kind::tensor || input->type.static_shape();
  });
  if (open.empty()) return;
  for (const Value* input : options.data.empty() ? open : std::vector<Value*>{})
    require_stated(*input, options.synthetic);
  const SampleSource source(options, model);
  const DatasetPtr samples = source.model_samples(source.open(options.data, false).samples);
  const Feed first = samples->load(0);
  for (size_t index = 1; index < samples->size(); ++index) {
    for (const auto& [name, tensor] : samples->load(index)) {
      if (!first.contains(name) || tensor.shape() == first.at(name).shape()) continue;
      throw InputError("shapes are to be fixed, but input ", quote(name), " is ", first.at(name).shape(), " in ",
                       quote(samples->name(0)), " and ", tensor.shape(), " in ", quote(samples->name(index)));
    }
  }
  for (Value* input : open) {
    if (first.contains(input->name)) input->type = ValueType::tensor(input->dtype(), first.at(input->name).shape());
  }
  infer_types(model);
}

void fix_output_shapes(Model& model) {
  infer_types(model);
  for (Value* output : model.graph->outputs()) {
    if (output->producer() && output->type.static_shape()) redeclare(*output);
  }
}

}  // namespace mpconvert
