#include "options/check_against_model.h"

#include <algorithm>

#include "core/error.h"

namespace mpconvert {

void check_against_model(const Options& options, const Model& model) {
  std::vector<std::string> outputs;
  for (const Value* output : model.graph->outputs()) outputs.push_back(output->name);
  const auto require_output = [&](std::string_view setting, const std::string& name) {
    if (std::count(outputs.begin(), outputs.end(), name) > 0) return;
    throw InputError(setting, " names the output ", quote(name), ", but the model's are ", printable(join(outputs)));
  };
  for (const std::string& name : options.passes.half.gradient_outputs) require_output("gradient_output", name);
  for (const auto& [name, limits] : options.budget.outputs) require_output("a budget", name);

  for (const std::string& glob : options.budget.ignored) {
    const Budget alone{.ignored = {glob}};
    if (std::ranges::none_of(outputs, [&](const std::string& name) { return alone.ignores(name); })) {
      require_output("--ignore-output", glob);
    }
  }
}

}  // namespace mpconvert
