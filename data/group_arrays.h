// Opens a group's files and assigns their arrays to the model's inputs.
#pragma once

#include <mutex>

#include "data/picture_recipe.h"
#include "data/sample_files.h"
#include "data/stored_array.h"

namespace mpconvert {

// One for each input. Absent for what a decoder's first step can do without: see complete_decoder_feed().
using InputArrays = std::vector<std::optional<StoredArray>>;

class GroupReader {
 public:
  GroupReader(std::vector<ModelInput> inputs, const ImageSettings& images);
  // An InputError if an input has no array.
  InputArrays open(const FileGroup& group) const;

 private:
  std::vector<ArrayEntry> entries_of(const SampleFile& file) const;
  ArrayEntry picture_entry(const SampleFile& file) const;
  const ArrayEntry* find_entry(const std::vector<ArrayEntry>& entries, const ModelInput& input) const;

  std::vector<ModelInput> inputs_;
  ImageSettings images_;
  bool has_cache_ = false;
  mutable std::mutex mutex_;
  mutable std::map<std::string, PictureRecipe> recipes_;  // by input, made when its first picture is met
  mutable std::once_flag renaming_noted_;
};

// Adds what a decoder's first step implies: an empty key-value cache, positions from 0, and its cache switch off.
void complete_decoder_feed(Feed& feed, const std::vector<ModelInput>& inputs);

}  // namespace mpconvert
