#include "pipeline/samples.h"

#include <algorithm>

#include "core/hash.h"

namespace mpconvert {
namespace {

// A quarter of these is three, the fewest whose 95% interval says anything.
constexpr size_t kLeastToHoldOut = 12;

DatasetPtr open_labelled(const std::string& path, const Options& options, const Model& model) {
  DatasetPtr samples = open_dataset(path, model, options.images);
  return options.labels.empty() ? samples : with_labels(samples, options.labels);
}

DatasetPtr at_most(const DatasetPtr& samples, const Options& options) {
  if (options.max_examples <= 0) return samples;
  return subset(samples, choose_indices(samples->size(), options.max_examples, options.synthetic.seed));
}

}  // namespace

DatasetPtr open_samples(const Options& options, const Model& model) {
  return options.data.empty() ? synthetic_dataset(model, options.synthetic)
                              : open_labelled(options.data, options, model);
}

std::string fingerprint(const Dataset& samples) {
  Sha256 hash;
  for (size_t index = 0; index < samples.size(); ++index) {
    const std::string name = samples.name(index);
    hash.update(name.substr(name.rfind('/') + 1) + '\n');
  }
  // Folders of 000.npz, 001.npz… differ only in their contents.
  for (const auto& [input, tensor] : samples.load(0))
    hash.update({reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
  return hash.finish();
}

SampleSplit split_samples(const Options& options, const Model& model) {
  if (!options.eval_data.empty()) {
    // The labels belong to the samples that are judged.
    Options unlabelled = options;
    unlabelled.labels.clear();
    return {at_most(open_samples(unlabelled, model), options), open_labelled(options.eval_data, options, model),
            Evidence::eval_data};
  }
  if (options.data.empty()) return {open_samples(options, model), nullptr, Evidence::synthetic};
  const DatasetPtr samples = at_most(open_samples(options, model), options);
  const bool judges = options.validate && !options.stats_only;
  if (!judges || samples->size() < kLeastToHoldOut) return {samples, nullptr, Evidence::calibration_samples};
  const std::vector<size_t> held_out = choose_indices(samples->size(), samples->size() / 4, options.synthetic.seed + 1);
  std::vector<size_t> working;
  for (size_t index = 0; index < samples->size(); ++index) {
    if (!std::binary_search(held_out.begin(), held_out.end(), index)) working.push_back(index);
  }
  return {subset(samples, working), subset(samples, held_out), Evidence::held_out_samples, samples};
}

}  // namespace mpconvert
