#include "data/group_arrays.h"

#include <algorithm>

#include "core/cast.h"
#include "core/log.h"
#include "graph/onnx_io.h"

namespace mpconvert {
namespace {

bool is_cache(const ModelInput& input) { return input.role == InputRole::cache; }

// What follows from an empty cache.
bool is_implied(const ModelInput& input) {
  return is_cache(input) || input.role == InputRole::position ||
         (input.dtype() == DType::boolean && mentions(input.name, {"cache"}));
}

// ONNX's test data names its tensors, or numbers the files in the order of the inputs.
ArrayEntry tensor_proto_entry(const std::string& path, const std::vector<ModelInput>& inputs) {
  const NamedTensor stored = load_tensor_file(path);
  std::string key = stored.name;
  const bool is_input = std::any_of(inputs.begin(), inputs.end(), [&](const auto& input) { return input.name == key; });
  for (size_t i = 0; i < inputs.size() && !is_input; ++i) {
    if (stem_of(path) == cat("input_", i)) key = inputs[i].name;
  }
  return {key, [tensor = stored.tensor] { return StoredArray::holding(tensor); }};
}

InputError missing_input(const ModelInput& input, const std::vector<ArrayEntry>& entries) {
  constexpr size_t kListed = 8;
  std::vector<std::string> keys;
  for (size_t i = 0; i < std::min(entries.size(), kListed); ++i) {
    keys.push_back(entries[i].key.empty() ? "one unnamed array" : quote(entries[i].key));
  }
  if (entries.size() > kListed) keys.emplace_back("...");
  return InputError("input ", quote(input.name), " is missing: expected ", input.type, " under that name, found ",
                    keys.empty() ? "no arrays" : join(keys));
}

const Tensor* first_with_role(const Feed& feed, const std::vector<ModelInput>& inputs, InputRole role) {
  for (const ModelInput& input : inputs) {
    if (input.role == role && feed.contains(input.name)) return &feed.at(input.name);
  }
  return nullptr;
}

// As Hugging Face's generate() counts them: padding takes no position.
Tensor count_positions(const Shape& shape, const Tensor* mask) {
  Tensor positions(DType::int64, shape);
  const std::vector<int64_t> real =
      mask && mask->shape() == shape ? to_integers(*mask) : std::vector<int64_t>(positions.size(), 1);
  for (int64_t i = 0, next = 0; i < positions.size(); ++i) {
    if (i % shape[1] == 0) next = 0;
    positions.mutable_data<int64_t>()[i] = real[i] ? next++ : 0;
  }
  return positions;
}

}  // namespace

GroupReader::GroupReader(std::vector<ModelInput> inputs, const ImageSettings& images)
    : inputs_(std::move(inputs)), images_(images), has_cache_(std::any_of(inputs_.begin(), inputs_.end(), is_cache)) {}

std::vector<ArrayEntry> GroupReader::entries_of(const SampleFile& file) const {
  switch (file.format) {
    case FileFormat::numpy:
      return open_numpy(file.path);
    case FileFormat::safetensors:
      return open_safetensors(file.path);
    case FileFormat::tensor_proto:
      return {tensor_proto_entry(file.path, inputs_)};
    case FileFormat::json_lines:
      return parse_json_arrays(open_bytes(file.path)->text(file.offset, file.length));
    case FileFormat::picture:
      return {picture_entry(file)};
  }
  return {};
}

ArrayEntry GroupReader::picture_entry(const SampleFile& file) const {
  auto input = std::find_if(inputs_.begin(), inputs_.end(), [&](const ModelInput& candidate) {
    return file.input.empty() ? candidate.role == InputRole::picture : candidate.name == file.input;
  });
  if (input == inputs_.end()) input = inputs_.begin();
  const std::lock_guard lock(mutex_);
  if (!recipes_.contains(input->name)) recipes_.emplace(input->name, make_recipe(images_, *input));
  return {input->name, [path = file.path, &recipe = recipes_.at(input->name)] { return open_picture(path, recipe); }};
}

const ArrayEntry* GroupReader::find_entry(const std::vector<ArrayEntry>& entries, const ModelInput& input) const {
  for (const ArrayEntry& entry : entries) {
    if (entry.key == input.name) return &entry;
  }
  for (const ArrayEntry& entry : entries) {
    const auto is_its_name = [&](const ModelInput& other) { return other.name == entry.key; };
    if (same_name(entry.key, input.name) && std::none_of(inputs_.begin(), inputs_.end(), is_its_name)) return &entry;
  }
  const auto is_needed = [&](const ModelInput& other) { return !(has_cache_ && is_implied(other)); };
  if (entries.size() != 1 || !is_needed(input) || std::count_if(inputs_.begin(), inputs_.end(), is_needed) != 1) {
    return nullptr;
  }
  if (!entries[0].key.empty() && entries[0].key != "arr_0") {
    std::call_once(renaming_noted_, [&] {
      log_warning(cat("taking the samples' only array, ", quote(entries[0].key), ", for input ", quote(input.name)));
    });
  }
  return entries.data();
}

InputArrays GroupReader::open(const FileGroup& group) const {
  std::vector<ArrayEntry> entries;
  for (const SampleFile& file : group.files) {
    const std::string place = group.files.size() == 1 && file.line ? group.quoted_name() : quote(file.path);
    std::vector<ArrayEntry> found = in_file(place, [&] { return entries_of(file); });
    if (found.size() == 1 && !file.input.empty()) found[0].key = file.input;
    for (ArrayEntry& entry : found) {
      const std::string where =
          entry.key.empty() || file.format == FileFormat::picture ? place : cat(place, ", array ", quote(entry.key));
      entries.push_back({entry.key, [where, open = std::move(entry.open)] { return in_file(where, open); }});
    }
  }
  InputArrays arrays;
  bool is_first_step = has_cache_;
  for (const ModelInput& input : inputs_) {
    const ArrayEntry* entry = find_entry(entries, input);
    arrays.push_back(entry ? std::optional(entry->open()) : std::nullopt);
    is_first_step &= !(entry && is_cache(input));
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!arrays[i] && !(is_first_step && is_implied(inputs_[i]))) throw missing_input(inputs_[i], entries);
  }
  return arrays;
}

void complete_decoder_feed(Feed& feed, const std::vector<ModelInput>& inputs) {
  if (feed.size() == inputs.size()) return;
  const Tensor* tokens = first_with_role(feed, inputs, InputRole::index);
  if (!tokens) tokens = first_with_role(feed, inputs, InputRole::signal);
  for (const ModelInput& input : inputs) {
    if (feed.contains(input.name)) continue;
    if (!tokens || tokens->rank() < 2) throw InputError("input ", quote(input.name), " is missing");
    if (input.role == InputRole::position) {
      const Tensor* mask = first_with_role(feed, inputs, InputRole::mask);
      const Tensor positions = count_positions({tokens->dim(0), tokens->dim(1)}, mask);
      feed[input.name] = cast(input.rank() == 1 ? positions.part(0, {tokens->dim(1)}) : positions, input.dtype());
      continue;
    }
    Shape shape;
    for (size_t axis = 0; axis < input.rank(); ++axis) {
      const int64_t size = input.dim(axis).size;
      shape.push_back(size >= 0 ? size : is_cache(input) && axis == input.cache_axis ? 0 : tokens->dim(0));
    }
    feed[input.name] = Tensor::zeros(input.dtype(), shape);
  }
}

}  // namespace mpconvert
