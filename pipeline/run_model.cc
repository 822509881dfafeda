#include "pipeline/run_model.h"

#include <filesystem>

#include "core/error.h"
#include "core/staged_folder.h"
#include "data/npz_writer.h"
#include "graph/model_files.h"
#include "options/run_files.h"
#include "pipeline/open_model.h"
#include "pipeline/samples.h"
#include "pipeline/use_recording.h"
#include "validation/write_outputs.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

std::string object_to_other_arrays(const std::string& path) {
  return is_our_npz(path) ? "" : "a file that `mpconvert run` did not write";
}

// What a longer run left behind would pass for the outputs of this one.
void remove_surplus(const StagedFolder& folder, size_t count) {
  std::vector<std::string> surplus;
  std::error_code ignored;
  for (std::string path; fs::is_regular_file(path = folder.target_of(output_file_name(count)), ignored); ++count) {
    if (is_our_npz(path)) surplus.push_back(path);
  }
  remove_unless_needed(surplus);
}

}  // namespace

size_t run_model(const Options& options) {
  if (options.model.empty()) throw InputError("name the model to run: mpconvert run MODEL --data DIR -o DIR");
  if (options.output.empty()) throw InputError("run needs a folder for its results: -o DIR");
  const FileGuard guard;
  protect_named_inputs(options);
  const Model model = open_model(options);
  const InterpreterRunner runner(model, options.run);
  const DatasetPtr samples = open_samples(with_recordings(options), model);
  const StagedFolder folder(options.output);
  std::vector<std::string> names;
  for (size_t index = 0; index < samples->size(); ++index)
    folder.claim(names.emplace_back(output_file_name(index)), object_to_other_arrays);
  write_outputs(model, runner, *samples, folder.path());
  const CommitScope scope(options.output);
  folder.commit(names, object_to_other_arrays);
  remove_surplus(folder, names.size());
  return names.size();
}

}  // namespace mpconvert
