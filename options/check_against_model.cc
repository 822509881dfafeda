#include "options/check_against_model.h"

#include <algorithm>

#include "core/error.h"
#include "core/mapped_file.h"
#include "options/paths.h"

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

  std::vector<NamedPath> data_files, written;
  for (size_t i = 1; i < model.files.size(); ++i)
    data_files.push_back({"the model's external data", model.files[i]->path()});
  for (const std::string* path : {&options.output, &options.report, &options.html, &options.junit, &options.profile,
                                  &options.save_config, &options.stats}) {
    if (*path != "-" && (path != &options.stats || options.calibrate)) written.push_back({"an output", *path});
  }
  check_paths(data_files, written);
}

}  // namespace mpconvert
