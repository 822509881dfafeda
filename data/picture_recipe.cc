#include "data/picture_recipe.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace mpconvert {
namespace {

constexpr std::array<std::string_view, 4> kInterpolations{"nearest", "bilinear", "bicubic", "lanczos"};

// The padding of Ultralytics and YOLOX.
constexpr uint8_t kLetterboxGrey = 114;

bool is_channel_count(const Dim& dim) { return dim.size == 1 || dim.size == 3; }

// Sets the layout and the channels, and returns the height and width if the input fixes them.
std::vector<int64_t> read_input_type(const ModelInput& input, const std::string& layout, PictureRecipe& recipe) {
  recipe.channels_last = layout == "nhwc";
  if (!input.type.shape) return {};
  if (input.rank() != 3 && input.rank() != 4) {
    throw InputError("input ", quote(input.name), " expects ", input.type,
                     ", found a picture; save the samples as arrays");
  }
  const size_t first = input.rank() - 3, last = first + 2;
  if (layout.empty()) recipe.channels_last = !is_channel_count(input.dim(first)) && is_channel_count(input.dim(last));
  const Dim& channels = input.dim(recipe.channels_last ? last : first);
  if (channels.size >= 0 && !is_channel_count(channels)) {
    throw InputError("input ", quote(input.name), " expects ", input.type,
                     ", found a picture, which has 1 or 3 channels", layout.empty() ? "" : "; check --layout");
  }
  const auto demanded = input.demanded_sizes.find(1);
  const bool is_grey = channels.size == 1 || (input.rank() == 3 && names_batch(channels)) ||
                       (demanded != input.demanded_sizes.end() && demanded->second == 1);
  recipe.channels = is_grey ? 1 : 3;
  const size_t rows = recipe.channels_last ? first : first + 1;
  if (input.dim(rows).size < 1 || input.dim(rows + 1).size < 1) return {};
  return {input.dim(rows).size, input.dim(rows + 1).size};
}

// torchvision's evaluation transform, in proportion for models of another size than 224.
void apply_imagenet(const std::vector<int64_t>& size, PictureRecipe& recipe) {
  recipe.crop = size.empty() ? std::vector<int64_t>{224, 224} : size;
  recipe.resize = {std::min(std::max(recipe.crop[0], recipe.crop[1]), kMaxPixels) * 256 / 224};
  recipe.scale = 1.0 / 255;
  recipe.mean = {0.485, 0.456, 0.406};
  recipe.std = {0.229, 0.224, 0.225};
}

void apply_settings(const ImageSettings& settings, PictureRecipe& recipe) {
  if (!settings.resize.empty()) recipe.resize = settings.resize;
  if (!settings.crop.empty()) recipe.crop = {settings.crop.front(), settings.crop.back()};
  if (!settings.interpolation.empty()) {
    const auto* found = std::find(kInterpolations.begin(), kInterpolations.end(), settings.interpolation);
    if (found == kInterpolations.end()) throw InputError("there is no interpolation ", quote(settings.interpolation));
    recipe.interpolation = static_cast<Interpolation>(found - kInterpolations.begin());
  }
  if (!settings.mean.empty()) recipe.mean = settings.mean;
  if (!settings.std.empty()) recipe.std = settings.std;
  if (const double scale = stated_pixel_scale(settings); scale != 0) recipe.scale = scale;
  if (!settings.colour_order.empty()) recipe.is_bgr = settings.colour_order == "bgr";
}

void apply_letterbox(const ImageSettings& settings, const std::vector<int64_t>& size, PictureRecipe& recipe) {
  if (!settings.crop.empty()) throw InputError("--letterbox keeps the whole picture; drop --crop");
  const std::vector<int64_t>& box = settings.resize.empty() ? size : settings.resize;
  if (box.empty()) throw InputError("--letterbox needs a size, as the model leaves it open; give --resize HxW");
  recipe.resize = recipe.crop = {box.front(), box.back()};
  recipe.letterbox =
      settings.letterbox == "corner" ? PictureRecipe::Letterbox::corner : PictureRecipe::Letterbox::centre;
}

void check(const PictureRecipe& recipe, const ModelInput& input) {
  for (const auto* values : {&recipe.mean, &recipe.std}) {
    if (values->size() != 1 && static_cast<int64_t>(values->size()) != recipe.channels) {
      throw InputError("input ", quote(input.name), " has ", counted(recipe.channels, "channel"), ", but ",
                       values == &recipe.mean ? "the mean" : "the standard deviation", " has ", values->size(),
                       " values; set --mean and --std");
    }
  }
  if (std::count(recipe.std.begin(), recipe.std.end(), 0)) throw InputError("the standard deviation can't be 0");
  for (const auto* sizes : {&recipe.resize, &recipe.crop}) {
    const auto is_bad = [](int64_t side) { return side < 1 || side > 1 << 16; };
    if (sizes->size() > 2 || std::any_of(sizes->begin(), sizes->end(), is_bad)) {
      throw InputError("can't resize or crop pictures to ", *sizes);
    }
  }
}

std::array<int64_t, 2> resized_size(const Picture& picture, const PictureRecipe& recipe) {
  if (recipe.resize.empty()) return {picture.height, picture.width};
  if (recipe.letterbox != PictureRecipe::Letterbox::none) {
    const auto height = static_cast<double>(picture.height), width = static_cast<double>(picture.width);
    const double gain =
        std::min(static_cast<double>(recipe.crop[0]) / height, static_cast<double>(recipe.crop[1]) / width);
    return {std::max<int64_t>(std::llrint(height * gain), 1), std::max<int64_t>(std::llrint(width * gain), 1)};
  }
  if (recipe.resize.size() == 2) return {recipe.resize[0], recipe.resize[1]};
  const auto [shorter, longer] = std::minmax(picture.height, picture.width);
  int64_t new_shorter = recipe.resize[0], new_longer = new_shorter * longer / shorter;
  if (recipe.longest_side > 0 && new_longer > recipe.longest_side) {
    new_shorter = recipe.longest_side * new_shorter / new_longer;
    new_longer = recipe.longest_side;
  }
  if (picture.width <= picture.height) return {new_longer, new_shorter};
  return {new_shorter, new_longer};
}

// Negative if the crop is the larger, which pads.
int64_t crop_start(int64_t side, int64_t crop, const PictureRecipe& recipe) {
  if (recipe.letterbox == PictureRecipe::Letterbox::corner) return 0;
  const bool rounds_down = recipe.crop_rounds_down && recipe.letterbox == PictureRecipe::Letterbox::none;
  const double half = static_cast<double>(side - crop) / 2;
  return static_cast<int64_t>(rounds_down ? std::floor(half) : half < 0 ? std::ceil(half) : std::nearbyint(half));
}

Tensor to_tensor(const Picture& picture, const PictureRecipe& recipe, int64_t height, int64_t width) {
  const int64_t top = crop_start(picture.height, height, recipe);
  const int64_t left = crop_start(picture.width, width, recipe);
  const uint8_t padding = recipe.letterbox == PictureRecipe::Letterbox::none ? 0 : kLetterboxGrey;
  Tensor tensor(DType::fp32, {recipe.channels * height * width});
  for (int64_t channel = 0; channel < recipe.channels; ++channel) {
    const double mean = recipe.mean[channel % recipe.mean.size()], deviation = recipe.std[channel % recipe.std.size()];
    std::array<float, 256> levels;
    for (int level = 0; level < 256; ++level)
      levels[level] = static_cast<float>((level * recipe.scale - mean) / deviation);
    const int64_t source = recipe.is_bgr ? recipe.channels - 1 - channel : channel;
    float* out = tensor.mutable_data<float>() + (recipe.channels_last ? channel : channel * height * width);
    for (int64_t y = top, i = 0; y < top + height; ++y) {
      for (int64_t x = left; x < left + width; ++x, i += recipe.channels_last ? recipe.channels : 1) {
        const bool is_inside = y >= 0 && y < picture.height && x >= 0 && x < picture.width;
        out[i] = levels[is_inside ? picture.at(y, x)[source] : padding];
      }
    }
  }
  return tensor;
}

}  // namespace

double stated_pixel_scale(const ImageSettings& settings) {
  // A mean such as 123.675 or a deviation of 128 can only be in pixel units.
  const auto in_pixel_units = [](const std::vector<double>& values) { return !values.empty() && values[0] > 2; };
  return settings.scale == 0 && (in_pixel_units(settings.mean) || in_pixel_units(settings.std)) ? 1 : settings.scale;
}

PictureRecipe make_recipe(const ImageSettings& settings, const ModelInput& input) {
  PictureRecipe recipe;
  const std::vector<int64_t> size = read_input_type(input, settings.layout, recipe);
  const bool takes_bytes = !is_float(input.dtype());
  if (!takes_bytes) recipe.scale = 1.0 / 255;
  if (lower_case(settings.preprocess) == "imagenet") {
    apply_imagenet(size, recipe);
  } else if (!settings.preprocess.empty()) {
    read_preprocessor_config(settings.preprocess, recipe);
  }
  if (takes_bytes) recipe.scale = 1, recipe.mean = {0}, recipe.std = {1};  // such a model normalizes by itself
  apply_settings(settings, recipe);
  if (!settings.letterbox.empty()) apply_letterbox(settings, size, recipe);
  if (recipe.resize.empty() && recipe.crop.empty()) recipe.resize = size;
  if (recipe.resize.size() == 1 && recipe.crop.empty()) recipe.crop = size;
  check(recipe, input);
  return recipe;
}

Box picture_frame(const std::string& path, const PictureRecipe& recipe) {
  if (recipe.crop.empty()) return kWholeFrame;
  const auto size = resized_size(read_picture(path, Decode::size_only), recipe);
  const auto edge = [&](size_t axis, int64_t pixel) {
    return static_cast<double>(pixel - crop_start(size[axis], recipe.crop[axis], recipe)) /
           static_cast<double>(recipe.crop[axis]);
  };
  return {edge(1, 0), edge(0, 0), edge(1, size[1]), edge(0, size[0])};
}

StoredArray open_picture(const std::string& path, const PictureRecipe& recipe) {
  const auto size = resized_size(read_picture(path, Decode::size_only), recipe);
  const int64_t height = recipe.crop.empty() ? size[0] : recipe.crop[0];
  const int64_t width = recipe.crop.empty() ? size[1] : recipe.crop[1];
  const auto read = [=](int64_t offset, int64_t count) {
    if (height * width > kMaxPixels) throw InputError("the limit for a picture is ", kMaxPixels, " pixels");
    Picture picture = read_picture(path, Decode::pixels);
    if (recipe.channels == 1) picture = to_grey(picture);
    picture = resized(std::move(picture), size[0], size[1], recipe.interpolation);
    return to_tensor(picture, recipe, height, width).part(offset, {count});
  };
  return {DType::fp32,
          recipe.channels_last ? Shape{height, width, recipe.channels} : Shape{recipe.channels, height, width}, read};
}

}  // namespace mpconvert
