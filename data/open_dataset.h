// Chooses the reader for the files under --data.
#pragma once

#include "data/picture_preparation.h"

namespace mpconvert {

struct OpenedData {
  DatasetPtr samples;
  // Set if nothing says how pictures are prepared. The samples then hold their pixels as they are stored.
  std::optional<RawPictures> raw;
  int64_t assumed_side = 0;  // that pictures were resized to, though neither the model's input nor the user states it
  bool has_stated_sides = false;  // --resize, --crop or a processor sets the size of pictures
};

// A folder or a single file, in natural order of names. Never empty: that is an InputError.
OpenedData open_dataset(const std::string& path, const Model& model, const ImageSettings& images = {},
                        const InputSettings& inputs = {});

}  // namespace mpconvert
