#include "pipeline/open_model.h"

#include "core/error.h"
#include "data/signature.h"
#include "graph/declared_shapes.h"
#include "graph/edit.h"
#include "graph/input_defaults.h"
#include "graph/onnx_io.h"
#include "graph/onnx_tools.h"
#include "graph/schema.h"
#include "pipeline/streams.h"

namespace mpconvert {

Model open_model(const std::string& path, const InputSettings& settings) {
  Model model = load_model(path);
  try {
    if (model.graph->outputs().empty()) throw InputError("it has no outputs");
    separate_defaults(model);
    freeze_defaults(model, defaults_that_are_weights(model));
    inline_functions(model);
    make_names_unique(model);
    check_nodes(model);
    if (model.opset() > 0 && model.opset() < kOldestRunOpset) {
      infer_types(model);  // which knows so little of these operators that raising them takes the declared ranks
      raise_opset(model, kOldestRunOpset);
    }
    infer_shapes_from_inputs(model);
  } catch (const InputError& error) {
    throw InputError("can't use ", quote(path), ": ", error.what());
  }
  model.signature = std::make_shared<const Signature>(infer_signature(model, settings));
  return model;
}

Model open_model(const Options& options) {
  Model model = open_model(options.model, options.inputs);
  find_states_in_data(model, options);
  return model;
}

}  // namespace mpconvert
