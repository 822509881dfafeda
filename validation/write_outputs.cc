#include "validation/write_outputs.h"

#include "core/error.h"
#include "core/log.h"
#include "core/mapped_file.h"
#include "data/npz_writer.h"
#include "validation/compare.h"

namespace mpconvert {
namespace {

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

std::string output_file_name(size_t index) { return cat(index < 10 ? "00" : index < 100 ? "0" : "", index, ".npz"); }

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
                 write_npz(cat(folder, '/', output_file_name(index)), by_name(model.graph->outputs(), results));
                 progress.advance();
               });
}

}  // namespace mpconvert
