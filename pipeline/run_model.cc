#include "pipeline/run_model.h"

#include <filesystem>

#include "core/error.h"
#include "core/interrupts.h"
#include "core/log.h"
#include "core/mapped_file.h"
#include "data/npz_writer.h"
#include "options/paths.h"
#include "pipeline/open_model.h"
#include "pipeline/samples.h"
#include "validation/compare.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

std::string file_name(size_t index) { return cat(index < 10 ? "00" : index < 100 ? "0" : "", index, ".npz"); }

// Numbered files that wait in a hidden folder until all are written.
class StagedFolder {
 public:
  explicit StagedFolder(const std::string& path) : folder_(path), hidden_(path + '/') {
    is_new_ = !fs::exists(folder_, error_);
    fs::create_directories(hidden_.path(), error_);
    check();
  }
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder() {
    fs::remove_all(hidden_.path(), error_);
    if (is_new_) fs::remove(folder_, error_);  // only if it is empty
  }

  const std::string& path() const { return hidden_.path(); }

  void commit(size_t count) {
    const CommitScope scope(hidden_.path());
    for (size_t index = 0; index < count; ++index) {
      fs::rename(fs::path(path()) / file_name(index), folder_ / file_name(index), error_);
      check();
    }
    if (fs::exists(folder_ / file_name(count), error_)) {
      log_warning(cat(quote(folder_.string()), " also holds ", file_name(count), ", which is from an earlier run"));
    }
  }

 private:
  void check() const {
    if (error_) throw SystemError("can't write to ", quote(folder_.string()), ": ", error_.message());
  }

  fs::path folder_;
  TemporaryPath hidden_;
  std::error_code error_;
  bool is_new_ = false;
};

void check_run_paths(const Options& options) {
  if (options.model.empty()) throw InputError("name the model to run: mpconvert run MODEL --data DIR -o DIR");
  if (options.output.empty()) throw InputError("run needs a folder for its results: -o DIR");
  std::error_code ignored;
  if (fs::exists(options.output, ignored) && !fs::is_directory(options.output, ignored)) {
    throw InputError("-o ", quote(options.output), " is a file; run writes a folder");
  }
  const fs::path data = fs::absolute(options.data, ignored);
  const bool is_numbered_file =
      data.extension() == ".npz" && data.stem().string().find_first_not_of("0123456789") == std::string::npos;
  if (fs::equivalent(is_numbered_file ? data.parent_path() : data, options.output, ignored)) {
    throw InputError("-o ", quote(options.output), " would overwrite the samples; choose another folder");
  }
  check_paths({{"the input model", options.model}, {"the samples", options.data}}, {{"the profile", options.profile}});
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
  check_run_paths(options);
  const Model model = open_model(options.model);
  const InterpreterRunner runner(model, options.run);
  const DatasetPtr samples = open_samples(options, model);
  StagedFolder folder(options.output);
  write_outputs(model, runner, *samples, folder.path());
  folder.commit(samples->size());
  return samples->size();
}

}  // namespace mpconvert
