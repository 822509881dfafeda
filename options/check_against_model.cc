#include "options/check_against_model.h"

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "core/mapped_file.h"
#include "options/paths.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

// Earlier results may lie among the samples, and may be replaced.
void add_sample_files(const std::string& folder, std::vector<NamedPath>& inputs) {
  std::error_code error;
  constexpr auto kOptions =
      fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator entry(folder, kOptions, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string extension = lower_case(entry->path().extension().string());
    if (extension == ".onnx" || extension == ".json" || extension == ".html" || extension == ".xml") continue;
    inputs.push_back({"a file among the samples", entry->path()});
  }
}

}  // namespace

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

  std::vector<NamedPath> inputs, written;
  for (const std::string* path : {&options.output, &options.report, &options.html, &options.junit, &options.profile,
                                  &options.save_config, &options.stats}) {
    if (*path != "-" && (path != &options.stats || options.calibrate)) written.push_back({"an output", *path});
  }
  for (size_t i = 1; i < model.files.size(); ++i)
    inputs.push_back({"the model's external data", model.files[i]->path()});
  for (const std::string& path : options.configs_read) inputs.push_back({"the configuration", path});
  inputs.push_back({"the runtime", options.runtime.library});
  std::error_code ignored;
  if (std::ranges::any_of(written, [&](const NamedPath& output) { return fs::exists(output.path, ignored); })) {
    for (const std::string& folder : {options.data, options.eval_data}) add_sample_files(folder, inputs);
  }
  check_paths(inputs, written);
  // A report that is replayed may be replaced by the new report, which replays alike, but by nothing else.
  std::erase_if(written, [&](const NamedPath& output) { return output.path == options.report; });
  for (const std::string& path : options.reports_read) check_paths({{"the configuration", path}}, written);
}

}  // namespace mpconvert
