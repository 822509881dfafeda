#include "data/group_arrays.h"

#include <algorithm>

#include "core/log.h"
#include "data/fill_inputs.h"
#include "data/sound/sound.h"
#include "graph/onnx_io.h"

namespace mpconvert {
namespace {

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
  return missing_input_error(input, keys.empty() ? "no arrays" : join(keys));
}

}  // namespace

GroupReader::GroupReader(std::vector<ModelInput> inputs, MediaSettings media)
    : inputs_(std::move(inputs)), media_(std::move(media)) {}

std::vector<ArrayEntry> GroupReader::entries_of(const SampleFile& file) const {
  switch (file.format) {
    case FileFormat::numpy:
      return open_numpy(file.path);
    case FileFormat::safetensors:
      return open_safetensors(file.path);
    case FileFormat::tensor_proto:
      return {tensor_proto_entry(file.path, inputs_)};
    case FileFormat::json_lines:
      return parse_json_arrays(file.read_line());
    case FileFormat::picture:
      return {picture_entry(file)};
    case FileFormat::sound: {
      const ModelInput& input = input_for(file, InputRole::waveform);
      return {{input.name,
               [&input, path = file.path, rate = media_.sample_rate] { return open_sound(path, rate, input); }}};
    }
    case FileFormat::text:
      break;
  }
  return {};
}

const ModelInput& GroupReader::input_for(const SampleFile& file, InputRole role) const {
  return file.input.empty() ? main_input(inputs_, role) : *find_input(inputs_, file.input);
}

ArrayEntry GroupReader::picture_entry(const SampleFile& file) const {
  const ModelInput& input = input_for(file, InputRole::picture);
  const std::lock_guard lock(mutex_);
  if (!recipes_.contains(input.name)) recipes_.emplace(input.name, make_recipe(media_.images, input));
  return {input.name, [path = file.path, &recipe = recipes_.at(input.name)] { return open_picture(path, recipe); }};
}

const ArrayEntry* GroupReader::find_entry(const std::vector<ArrayEntry>& entries, const ModelInput& input) const {
  for (const ArrayEntry& entry : entries) {
    if (entry.key == input.name) return &entry;
  }
  for (const ArrayEntry& entry : entries) {
    const auto is_its_name = [&](const ModelInput& other) { return other.name == entry.key; };
    if (same_name(entry.key, input.name) && std::none_of(inputs_.begin(), inputs_.end(), is_its_name)) return &entry;
  }
  const auto is_needed = [&](const ModelInput& other) { return inputs_.size() == 1 || !can_be_filled(other); };
  if (entries.size() != 1 || !is_needed(input) || std::ranges::count_if(inputs_, is_needed) != 1 ||
      find_input(inputs_, entries[0].key)) {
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
          entry.key.empty() || file.format == FileFormat::picture || file.format == FileFormat::sound
              ? place
              : cat(place, ", array ", quote(entry.key));
      entries.push_back({entry.key, [where, open = std::move(entry.open)] { return in_file(where, open); }});
    }
  }
  InputArrays arrays;
  std::set<std::string> given;
  for (const ModelInput& input : inputs_) {
    const ArrayEntry* entry = find_entry(entries, input);
    arrays.push_back(entry ? std::optional(entry->open()) : std::nullopt);
    if (entry) given.insert(input.name);
  }
  if (const ModelInput* missing = first_missing(given, inputs_)) throw missing_input(*missing, entries);
  return arrays;
}

}  // namespace mpconvert
