// Samples for a model: read from files, or made up.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/tensor.h"
#include "data/data_settings.h"

namespace mpconvert {

struct LongStream;
struct Model;
struct Scene;
class Stream;
struct Stretch;

// Where one row of a sample's batch comes from.
struct RowOrigin {
  std::string file;
  size_t position = 0;       // among all rows of the data
  bool is_recorded = false;  // then `file` names its stream
  uint64_t query = 0;        // a hash of the first of two texts that a model scores; else 0
};

// Where a sample stands among steps that feed their outputs back.
struct StreamStep {
  const Stream* stream = nullptr;  // null for a sample that stands alone
  size_t index = 0;
  const LongStream* long_stream = nullptr;  // in which the sample of that index is played again
};

// Read on demand, from any thread. It keeps no reference to the model.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual size_t size() const = 0;
  // Every required input, in the model's types and ranks. An InputError that names the file if it does not fit.
  virtual Feed load(size_t index) const = 0;
  // For messages: the file, and the row if it holds many samples.
  virtual std::string name(size_t index) const = 0;
  // The true class of each row of the sample's batch; empty if unknown.
  virtual std::vector<int64_t> labels(size_t /*index*/) const { return {}; }
  // One entry for each row of the sample's batch; empty if it was not read from files.
  virtual std::vector<RowOrigin> origins(size_t /*index*/) const { return {}; }
  // Null unless the model is a detector.
  virtual const Scene* scene(size_t /*index*/) const { return nullptr; }
  virtual StreamStep step(size_t /*index*/) const { return {}; }
  // Where pictures are prepared in several ways, which of them this sample has. Each must meet the budget by itself.
  virtual size_t preparation(size_t /*index*/) const { return 0; }
  // Null unless with_ends() has added samples at the ends of the domain.
  virtual const Stretch* stretch(size_t /*index*/) const { return nullptr; }
};
using DatasetPtr = std::shared_ptr<const Dataset>;

// Adds labels from a CSV, TSV or .npy file. They may be among `class_names`, which are in the order of the classes.
DatasetPtr with_labels(DatasetPtr dataset, const std::string& labels_path,
                       const std::vector<std::string>& class_names = {});
// Seeded inputs that respect what each is used for. The model's types must be inferred.
DatasetPtr synthetic_dataset(const Model& model, const SyntheticSettings& settings, const InputSettings& inputs = {});

size_t byte_size_of(const Feed& feed);

DatasetPtr subset(DatasetPtr dataset, std::vector<size_t> indices);
// `count` indices below `size`, spread over all of them by `seed`, in rising order. All if there are no more.
std::vector<size_t> choose_indices(size_t size, size_t count, uint64_t seed);
// That of the sample's first row.
uint64_t query_of(const Dataset& samples, size_t index);
// As choose_indices() among the first `size` samples, but about `count`, as the samples of a query stay together.
std::vector<size_t> choose_whole_queries(const Dataset& samples, size_t size, size_t count, uint64_t seed);
// Keeps loaded samples up to `byte_limit`, for callers that pass over them many times.
DatasetPtr cached(DatasetPtr dataset, size_t byte_limit);
// Reads the next samples in the background, for callers that pass over them in order.
DatasetPtr prefetched(DatasetPtr dataset);

}  // namespace mpconvert
