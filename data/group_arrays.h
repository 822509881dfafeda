// Opens a group's files and assigns their arrays to the model's inputs.
#pragma once

#include <mutex>

#include "data/picture_recipe.h"
#include "data/sample_files.h"
#include "data/stored_array.h"

namespace mpconvert {

// One for each input. Absent for those that fill_inputs() adds.
using InputArrays = std::vector<std::optional<StoredArray>>;

struct MediaSettings {
  ImageSettings images;
  int64_t sample_rate = 0;  // 0 if it is not known
};

class GroupReader {
 public:
  GroupReader(std::vector<ModelInput> inputs, MediaSettings media);
  // An InputError if an input has no array.
  InputArrays open(const FileGroup& group) const;

 private:
  std::vector<ArrayEntry> entries_of(const SampleFile& file) const;
  ArrayEntry picture_entry(const SampleFile& file) const;
  const ModelInput& input_for(const SampleFile& file, InputRole role) const;
  const ArrayEntry* find_entry(const std::vector<ArrayEntry>& entries, const ModelInput& input) const;

  std::vector<ModelInput> inputs_;
  MediaSettings media_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, PictureRecipe> recipes_;  // by input, made when its first picture is met
  mutable std::once_flag renaming_noted_;
};

}  // namespace mpconvert
