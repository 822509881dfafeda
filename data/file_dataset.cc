#include "data/file_dataset.h"

#include <algorithm>
#include <list>

#include "core/log.h"
#include "data/dataset_views.h"
#include "data/fill_inputs.h"
#include "data/fit_array.h"
#include "data/group_arrays.h"
#include "graph/declared_shapes.h"

namespace mpconvert {
namespace {

// A numbered file with a batch up to this size is one sample, as whoever numbered the files meant it.
constexpr int64_t kLargestBatch = 32;
constexpr size_t kMaxSamples = 100'000'000;

Shape without_first(const Shape& shape) { return {shape.begin() + 1, shape.end()}; }

bool has_open_batch(const ModelInput& input) {
  return input.rank() > 0 && input.dim(0).size < 0 && !input.sequence_first &&
         (input.rank() > 1 || names_batch(input.dim(0)));
}

// Whether each row of the inputs seems to give a row of the outputs.
bool outputs_have_open_batch(const Model& model) {
  const auto& outputs = model.graph->outputs();
  return std::any_of(outputs.begin(), outputs.end(), [](const Value* output) {
    const auto shape = declared_type(*output).shape;
    return !shape || (!shape->empty() && shape->front().size < 0);
  });
}

bool is_numbered(const FileGroup& group) {
  return group.files[0].line || group.files[0].format == FileFormat::tensor_proto || is_number(stem_of(group.path));
}

class FileDataset : public Dataset {
 public:
  FileDataset(std::vector<FileGroup> groups, std::vector<ModelInput> inputs, const MediaSettings& media,
              bool rows_are_independent)
      : groups_(std::move(groups)),
        inputs_(std::move(inputs)),
        reader_(inputs_, media),
        rows_are_independent_(rows_are_independent) {
    // Only headers are read here, so that a bad file shows before any work is done.
    for (const FileGroup& group : groups_) {
      const Layout layout = in_file(group.quoted_name(), [&] { return layout_of(group, reader_.open(group)); });
      starts_.push_back({starts_.back().sample + layout.samples, starts_.back().row + layout.samples * layout.rows});
      if (size() > kMaxSamples) throw InputError(group.quoted_name(), ": the limit is ", kMaxSamples, " samples");
    }
  }

  size_t size() const override { return starts_.back().sample; }
  size_t samples_in(size_t group) const { return starts_[group + 1].sample - starts_[group].sample; }

  std::string name(size_t index) const override {
    const size_t group = group_of(index);
    return groups_[group].name() + (samples_in(group) > 1 ? cat(", row ", index - starts_[group].sample) : "");
  }

  std::vector<int64_t> labels(size_t index) const override {
    const size_t group = group_of(index);
    return std::vector<int64_t>(groups_[group].label < 0 ? 0 : rows_per_sample(group), groups_[group].label);
  }

  std::vector<RowOrigin> origins(size_t index) const override {
    const size_t group = group_of(index), rows = rows_per_sample(group);
    std::vector<RowOrigin> origins;
    for (size_t row = 0; row < rows; ++row) {
      origins.push_back({groups_[group].path, starts_[group].row + (index - starts_[group].sample) * rows + row,
                         groups_[group].call >= 0});
    }
    return origins;
  }

  Feed load(size_t index) const override {
    const size_t group = group_of(index);
    const auto sample = static_cast<int64_t>(index - starts_[group].sample);
    return in_file(groups_[group].quoted_name(), [&] {
      const std::shared_ptr<const InputArrays> arrays = open(group);
      const Layout layout = layout_of(groups_[group], *arrays);
      if (layout.samples != samples_in(group)) throw InputError("it changed while it was being read");
      Feed feed;
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (!(*arrays)[i]) continue;
        const int64_t count = element_count(layout.shapes[i]);
        const Tensor flat = (*arrays)[i]->read(layout.is_stacked[i] ? sample * count : 0, count);
        feed[inputs_[i].name] = fit_type(flat.reshaped(layout.shapes[i]), inputs_[i]);
      }
      fill_inputs(feed, inputs_);
      return feed;
    });
  }

 private:
  struct Layout {
    size_t samples = 1, rows = 1;  // rows: of each sample's batch
    std::vector<Shape> shapes;     // of one sample, for each input
    std::vector<bool> is_stacked;  // if not, all samples share the array
  };
  struct Start {
    size_t sample = 0, row = 0;
  };

  size_t group_of(size_t index) const {
    if (index >= size()) throw InternalError("there is no sample ", index);
    const auto before = [](size_t sample, const Start& start) { return sample < start.sample; };
    return std::upper_bound(starts_.begin(), starts_.end(), index, before) - starts_.begin() - 1;
  }

  size_t rows_per_sample(size_t group) const {
    return (starts_[group + 1].row - starts_[group].row) / samples_in(group);
  }

  // The last few stacks stay open, with their positions in compressed data.
  std::shared_ptr<const InputArrays> open(size_t group) const {
    if (samples_in(group) == 1) return std::make_shared<const InputArrays>(reader_.open(groups_[group]));
    const std::lock_guard lock(mutex_);
    for (const auto& [index, arrays] : open_stacks_) {
      if (index == group) return arrays;
    }
    if (open_stacks_.size() == 4) open_stacks_.pop_front();
    return open_stacks_.emplace_back(group, std::make_shared<const InputArrays>(reader_.open(groups_[group]))).second;
  }

  // For arrays that all fit as they are: the size of their batch, if its rows are to be taken one by one.
  std::optional<int64_t> batch_to_split(const FileGroup& group, const InputArrays& arrays) const {
    std::optional<int64_t> rows;
    bool is_surely_batch = false;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const ModelInput& input = inputs_[i];
      if (!arrays[i] || (input.type.shape && input.rank() == 0)) continue;
      const Shape& shape = arrays[i]->shape;
      if (!has_open_batch(input) || shape.empty() || fit_shape(shape, input)->front() != shape[0]) return {};
      if (rows.value_or(shape[0]) != shape[0])
        return names_batch(input.dim(0)) && *rows > 1 && shape[0] > 1 ? rows : std::nullopt;
      rows = shape[0];
      is_surely_batch |=
          names_batch(input.dim(0)) || input.role == InputRole::picture || input.role == InputRole::index;
    }
    if (!rows || *rows == 1 || !rows_are_independent_ || group.files[0].format == FileFormat::tensor_proto) return {};
    if (*rows > 0 && *rows <= kLargestBatch && is_numbered(group)) return {};
    return is_surely_batch || groups_.size() == 1 ? rows : std::nullopt;
  }

  // The number of samples if the arrays are stacks.
  std::optional<int64_t> stack_size(const FileGroup& group, const InputArrays& arrays) const {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!arrays[i] || fit_shape(arrays[i]->shape, inputs_[i])) continue;
      const Shape& shape = arrays[i]->shape;
      if (shape.empty() || !fit_shape(without_first(shape), inputs_[i])) throw mismatch(*arrays[i], inputs_[i]);
      return shape[0];
    }
    return group.call >= 0 ? std::nullopt : batch_to_split(group, arrays);
  }

  Layout layout_of(const FileGroup& group, const InputArrays& arrays) const {
    const std::optional<int64_t> stack = stack_size(group, arrays);
    if (stack == 0) throw InputError("it holds no samples: the first axis has length 0");
    Layout layout{static_cast<size_t>(stack.value_or(1))};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Shape shape = arrays[i] ? arrays[i]->shape : Shape{};
      const auto row = stack && !shape.empty() ? fit_shape(without_first(shape), inputs_[i]) : std::nullopt;
      const auto whole = arrays[i] ? fit_shape(shape, inputs_[i]) : Shape{};
      const bool is_stacked = row && shape[0] == *stack;
      const bool is_other_stack = row && !is_stacked && (!whole || (has_open_batch(inputs_[i]) && whole->front() > 1));
      if (is_other_stack) {
        throw InputError("input ", quote(inputs_[i].name), " has ", counted(shape[0], "sample"), " where another has ",
                         *stack, ": expected ", inputs_[i].type, ", found ", arrays[i]->dtype, shape);
      }
      if (!is_stacked && !whole) throw mismatch(*arrays[i], inputs_[i]);
      layout.shapes.push_back(is_stacked ? *row : *whole);
      layout.is_stacked.push_back(is_stacked);
    }
    const size_t first =
        std::ranges::find_if(arrays, [](const auto& array) { return array.has_value(); }) - arrays.begin();
    if (first < arrays.size() && layout.shapes[first].size() > 1 && !inputs_[first].sequence_first) {
      layout.rows = std::max<int64_t>(layout.shapes[first][0], 1);
    }
    return layout;
  }

  std::vector<FileGroup> groups_;
  std::vector<ModelInput> inputs_;
  GroupReader reader_;
  bool rows_are_independent_;
  std::vector<Start> starts_{1};  // of each group, and the end
  mutable std::mutex mutex_;
  mutable std::list<std::pair<size_t, std::shared_ptr<const InputArrays>>> open_stacks_;
};

// Single rows for a model that takes `batch` at a time; null if the files don't hold such rows.
DatasetPtr open_as_rows(const std::vector<FileGroup>& groups, const std::vector<ModelInput>& inputs,
                        const MediaSettings& media, size_t batch) {
  std::shared_ptr<FileDataset> rows;
  try {
    rows = std::make_shared<FileDataset>(groups, for_single_rows(inputs), media, true);
  } catch (const InputError&) {
    return nullptr;
  }
  // A numbered file of a few rows is a sample of the wrong size, unless it is the short end of a series.
  for (size_t i = 0; i < std::max<size_t>(groups.size() - 1, 1); ++i) {
    const size_t count = rows->samples_in(i);
    if (groups[i].files[0].format != FileFormat::sound && is_numbered(groups[i]) && count != 1 && count % batch != 0 &&
        count <= kLargestBatch)
      return nullptr;
  }
  return batched(rows, batch);
}

}  // namespace

DatasetPtr file_dataset(const std::vector<FileGroup>& groups, const Model& model, const std::vector<ModelInput>& inputs,
                        const MediaSettings& media) {
  try {
    return std::make_shared<FileDataset>(groups, inputs, media, outputs_have_open_batch(model));
  } catch (const InputError&) {
    const int64_t batch = fixed_batch_size(inputs);
    if (DatasetPtr rows = batch > 1 ? open_as_rows(groups, inputs, media, batch) : nullptr) return rows;
    throw;
  }
}

}  // namespace mpconvert
