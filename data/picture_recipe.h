// The steps from a picture to an input's tensor: resize, crop, scale, normalize, order.
#pragma once

#include "data/box.h"
#include "data/data_settings.h"
#include "data/model_inputs.h"
#include "data/picture.h"
#include "data/stored_array.h"

namespace mpconvert {

struct PictureRecipe {
  enum class Letterbox : uint8_t { none, centre, corner };

  std::vector<int64_t> resize;    // none, {short side} or {height, width}
  int64_t longest_side = 0;       // bounds a resize by the short side
  std::vector<int64_t> crop;      // none or {height, width}
  bool crop_rounds_down = false;  // an odd margin: Hugging Face rounds it down, torchvision to even
  Interpolation interpolation = Interpolation::bilinear;
  double scale = 1;
  std::vector<double> mean{0}, std{1};  // one for all channels, or one for each in the tensor's order
  int64_t channels = 3;
  bool is_bgr = false, channels_last = false;
  Letterbox letterbox = Letterbox::none;  // the picture is fitted into `crop`, and the rest is grey
};

// The user's settings, over the preset or configuration file, over what the input's type says.
PictureRecipe make_recipe(const ImageSettings& settings, const ModelInput& input);

// What --pixel-scale says, or the units of --mean and --std imply. Else 0.
double stated_pixel_scale(const ImageSettings& settings);

// Takes a file or folder with a Hugging Face processor. An InputError if the file has a step that a recipe lacks.
void read_preprocessor_config(const std::string& path, PictureRecipe& recipe);

// Where the whole picture lies, in fractions of its tensor.
Box picture_frame(const std::string& path, const PictureRecipe& recipe);

// Without a batch axis. The pixels are decoded when the array is read.
StoredArray open_picture(const std::string& path, const PictureRecipe& recipe);

}  // namespace mpconvert
