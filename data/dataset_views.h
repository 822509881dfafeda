#pragma once

#include "data/dataset.h"

namespace mpconvert {

// Passes everything on to another dataset. Views override what they change.
class DatasetView : public Dataset {
 public:
  explicit DatasetView(DatasetPtr inner) : inner_(std::move(inner)) {}
  size_t size() const override { return inner_->size(); }
  Feed load(size_t index) const override { return inner_->load(inner_index(index)); }
  std::string name(size_t index) const override { return inner_->name(inner_index(index)); }
  std::vector<int64_t> labels(size_t index) const override { return inner_->labels(inner_index(index)); }
  std::vector<RowOrigin> origins(size_t index) const override { return inner_->origins(inner_index(index)); }
  const Scene* scene(size_t index) const override { return inner_->scene(inner_index(index)); }
  StreamStep step(size_t index) const override { return inner_->step(inner_index(index)); }
  size_t preparation(size_t index) const override { return inner_->preparation(inner_index(index)); }
  const Stretch* stretch(size_t index) const override { return inner_->stretch(inner_index(index)); }

 protected:
  virtual size_t inner_index(size_t index) const { return index; }

  DatasetPtr inner_;
};

// Joins single rows into batches of `batch` rows. The last batch is filled up with the first rows.
DatasetPtr batched(DatasetPtr rows, size_t batch);

}  // namespace mpconvert
