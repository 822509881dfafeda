#include "data/prepared_dataset.h"

#include <algorithm>

#include "data/dataset_views.h"
#include "data/fill_inputs.h"
#include "data/fit_array.h"

namespace mpconvert {
namespace {

// What other exporters call the processors' arrays. The main array feeds the only input that must be given.
constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {{"attention_mask", "input_mask"},
                                                                         {"token_type_ids", "segment_ids"}};
constexpr const char* kMainArrays[] = {"input_ids", "pixel_values", "input_features", "input_values"};

class PreparedDataset : public Dataset {
 public:
  PreparedDataset(std::vector<PreparedRow> rows, std::function<Feed(size_t)> prepare, std::vector<ModelInput> inputs)
      : rows_(std::move(rows)), prepare_(std::move(prepare)), inputs_(std::move(inputs)) {}

  size_t size() const override { return rows_.size(); }
  std::string name(size_t index) const override { return rows_.at(index).file + rows_[index].place; }
  std::vector<int64_t> labels(size_t index) const override {
    return std::vector<int64_t>(rows_.at(index).label >= 0, rows_[index].label);
  }
  std::vector<RowOrigin> origins(size_t index) const override {
    return {{.file = rows_.at(index).file, .position = rows_[index].record, .query = rows_[index].query}};
  }

  Feed load(size_t index) const override {
    return in_file(quote(rows_.at(index).file) + rows_[index].place, [&] { return fit(prepare_(index)); });
  }

 private:
  const Tensor* find_array(const Feed& arrays, const ModelInput& input) const {
    for (const auto& [name, tensor] : arrays) {
      const auto is_other_name = [&](const auto& pair) {
        return pair.first == name && mentions(input.name, {pair.second});
      };
      if (input.name == name || input.name.starts_with(name + ':') || std::ranges::any_of(kOtherNames, is_other_name)) {
        return &tensor;
      }
    }
    if (can_be_filled(input) || std::ranges::count(inputs_, false, can_be_filled) > 1) return nullptr;
    for (const char* name : kMainArrays) {
      if (arrays.contains(name)) return &arrays.at(name);
    }
    return nullptr;
  }

  Feed fit(const Feed& arrays) const {
    Feed feed;
    std::set<std::string> given;
    for (const ModelInput& input : inputs_) {
      const Tensor* array = find_array(arrays, input);
      if (!array) continue;
      const std::optional<Shape> shape = fit_shape(array->shape(), input);
      // Exporters fix some masks to a size of their own. With one row there is no padding, so ones will do.
      if (!shape && can_be_filled(input) && mentions(input.name, {"pixel_mask"})) continue;
      if (!shape) throw mismatch(StoredArray::holding(*array), input);
      feed[input.name] = fit_type(array->reshaped(*shape), input);
      given.insert(input.name);
    }
    if (const ModelInput* missing = first_missing(given, inputs_)) {
      std::vector<std::string> names;
      for (const auto& [name, tensor] : arrays) names.push_back(quote(name));
      throw missing_input_error(*missing, join(names));
    }
    fill_inputs(feed, inputs_);
    return feed;
  }

  std::vector<PreparedRow> rows_;
  std::function<Feed(size_t)> prepare_;
  std::vector<ModelInput> inputs_;
};

}  // namespace

DatasetPtr prepared_dataset(std::vector<PreparedRow> rows, std::function<Feed(size_t)> prepare,
                            const std::vector<ModelInput>& inputs) {
  const int64_t batch = fixed_batch_size(inputs);
  const DatasetPtr single = std::make_shared<PreparedDataset>(std::move(rows), std::move(prepare),
                                                              batch > 1 ? for_single_rows(inputs) : inputs);
  single->load(0);  // so that a misfit shows before any work is done
  return batch > 1 ? batched(single, batch) : single;
}

}  // namespace mpconvert
