#include "pipeline/run_model.h"

#include <filesystem>

#include "core/error.h"
#include "core/log.h"
#include "core/mapped_file.h"
#include "core/staged_folder.h"
#include "data/npz_writer.h"
#include "graph/model_files.h"
#include "options/run_files.h"
#include "pipeline/open_model.h"
#include "pipeline/samples.h"
#include "validation/compare.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

std::string file_name(size_t index) { return cat(index < 10 ? "00" : index < 100 ? "0" : "", index, ".npz"); }

std::string object_to_other_arrays(const std::string& path) {
  return is_our_npz(path) ? "" : "a file that `mpconvert run` did not write";
}

// What a longer run left behind would pass for the outputs of this one.
void remove_surplus(const StagedFolder& folder, size_t count) {
  std::vector<std::string> surplus;
  std::error_code ignored;
  for (std::string path; fs::is_regular_file(path = folder.target_of(file_name(count)), ignored); ++count) {
    if (is_our_npz(path)) surplus.push_back(path);
  }
  remove_unless_needed(surplus);
}

Feed by_name(const std::vector<Value*>& outputs, const std::vector<Datum>& results) {
  Feed arrays;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (results[i].tensor.defined()) arrays[outputs[i]->name] = results[i].tensor;
    if (!results[i].sequence) continue;
    size_t position = 0;
    for (const Tensor& tensor : *results[i].sequence) arrays[cat(outputs[i]->name, '.', position++)] = tensor;
  }
  return arrays;
}

}  // namespace

void write_outputs(const Model& model, const Runner& runner, const Dataset& samples, const std::string& folder) {
  Progress progress("running", static_cast<int64_t>(samples.size()));
  for_each_run(model, runner, samples, choose_indices(samples.size(), samples.size(), 0),
               [&](size_t index, RunSample run) {
                 std::vector<Datum> results;
                 try {
                   results = run();
                 } catch (const InputError& error) {
                   throw InputError(model.files.empty() ? "the model" : quote(model.files[0]->path()), " fails on ",
                                    quote(samples.name(index)), ": ", error.what());
                 }
                 write_npz(cat(folder, '/', file_name(index)), by_name(model.graph->outputs(), results));
                 progress.advance();
               });
}

size_t run_model(const Options& options) {
  if (options.model.empty()) throw InputError("name the model to run: mpconvert run MODEL --data DIR -o DIR");
  if (options.output.empty()) throw InputError("run needs a folder for its results: -o DIR");
  const FileGuard guard;
  protect_named_inputs(options);
  const Model model = open_model(options.model);
  const InterpreterRunner runner(model, options.run);
  const DatasetPtr samples = open_samples(options, model);
  const StagedFolder folder(options.output);
  std::vector<std::string> names;
  for (size_t index = 0; index < samples->size(); ++index)
    folder.claim(names.emplace_back(file_name(index)), object_to_other_arrays);
  write_outputs(model, runner, *samples, folder.path());
  const CommitScope scope(options.output);
  folder.commit(names, object_to_other_arrays);
  remove_surplus(folder, names.size());
  return names.size();
}

}  // namespace mpconvert
