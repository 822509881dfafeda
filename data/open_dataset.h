// Chooses the reader for the files under --data.
#pragma once

#include <functional>

#include "data/box.h"
#include "data/picture_preparation.h"

namespace mpconvert {

// How the samples' picture files lie in the model's input.
struct PicturePlacement {
  std::string input;
  bool channels_last = false;
  std::function<Box(const std::string& file)> frame_of;  // in fractions of the input
  bool is_frame_known = true;                            // not so if a processor crops or pads
};

struct OpenedData {
  DatasetPtr samples;
  // Set if nothing says how pictures are prepared. The samples then hold their pixels as they are stored.
  std::optional<RawPictures> raw;
  int64_t assumed_side = 0;  // that pictures were resized to, though neither the model's input nor the user states it
  bool has_stated_sides = false;             // --resize, --crop or a processor sets the size of pictures
  std::optional<PicturePlacement> pictures;  // if each sample is one picture file
};

// A folder or a single file, in natural order of names. Never empty: that is an InputError.
OpenedData open_dataset(const std::string& path, const Model& model, const ImageSettings& images = {},
                        const InputSettings& inputs = {});

// The samples as they are stored. They may lack the inputs of the signature's possible states.
DatasetPtr open_without_states(const std::string& path, const Model& model, const ImageSettings& images,
                               const InputSettings& inputs);

}  // namespace mpconvert
