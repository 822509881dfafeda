#include "pipeline/open_model.h"

#include "core/error.h"
#include "data/signature.h"
#include "graph/edit.h"
#include "graph/input_defaults.h"
#include "graph/onnx_io.h"
#include "graph/onnx_tools.h"
#include "graph/schema.h"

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
    infer_types(model);
    if (model.opset() > 0) raise_opset(model, kOldestRunOpset);
  } catch (const InputError& error) {
    throw InputError("can't use ", quote(path), ": ", error.what());
  }
  model.signature = std::make_shared<const Signature>(infer_signature(model, settings));
  return model;
}

}  // namespace mpconvert
