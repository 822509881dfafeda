#include <set>

#include "gradients/cut.h"
#include "graph/function_body.h"

namespace mpconvert {

CutFunction by_function_body(const Node& node, int64_t opset, const std::vector<Value*>& targets,
                             const RunSettings& settings) {
  std::optional<FunctionBody> body = function_body(node, opset);
  if (!body || !find_unsupported(body->model).empty()) return {};
  const auto model = std::make_shared<const Model>(std::move(body->model));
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
