// Hugging Face's preprocessor_config.json, in its old form (sizes are numbers) and its new one (sizes are objects).
#include <sys/stat.h>

#include <array>

#include "core/log.h"
#include "core/mapped_file.h"
#include "data/json_text.h"
#include "data/picture_recipe.h"

namespace mpconvert {
namespace {

class Config {
 public:
  explicit Config(Json json) : json_(std::move(json)) {
    if (!json_.is_object() || (!has("size") && !has("image_mean") && !has("do_resize") && !has("crop_size"))) {
      throw InputError("expected the settings of an image processor, such as 'size' and 'image_mean'");
    }
  }

  bool has(const char* key) const { return json_.contains(key) && !json_[key].is_null(); }

  bool flag(const char* key, bool fallback) const {
    if (has(key) && !json_[key].is_boolean()) throw bad(key, "true or false");
    return has(key) ? json_[key].get<bool>() : fallback;
  }

  std::vector<double> numbers(const char* key, double fallback) const {
    if (!has(key)) return {fallback};
    std::vector<double> values;
    for (const Json& item : json_[key]) {
      if (!item.is_number()) throw bad(key, "numbers");
      values.push_back(item.get<double>());
    }
    if (values.empty()) throw bad(key, "numbers");
    return values;
  }

  // Inside an object of sizes; 0 if it is not there.
  int64_t side(const char* key, const char* part) const {
    return has(key) && json_[key].contains(part) && !json_[key][part].is_null() ? as_side(key, json_[key][part]) : 0;
  }

  // {side} or {height, width}.
  std::vector<int64_t> size(const char* key) const {
    if (side(key, "height") && side(key, "width")) return {side(key, "height"), side(key, "width")};
    if (side(key, "shortest_edge")) return {side(key, "shortest_edge")};
    if (!has(key) || json_[key].is_object() || json_[key].empty() || json_[key].size() > 2) {
      throw bad(key, "a number, 'height' and 'width', or 'shortest_edge'");
    }
    std::vector<int64_t> sides;
    for (const Json& item : json_[key]) sides.push_back(as_side(key, item));
    return sides;
  }

  // In the old form, the kind of processor decides whether one number is the short side or both sides.
  bool size_is_square() const {
    if (!json_["size"].is_number() || has("crop_pct")) return false;
    const std::string kind = json_.value("image_processor_type", json_.value("feature_extractor_type", Json())).dump();
    return mentions(kind, {"deit", "beit"}) || !(flag("do_center_crop", false) || has("max_size"));
  }

  InputError bad(const char* key, std::string_view expected) const {
    return InputError(quote(key), " must be ", expected, ", found ", has(key) ? excerpt(json_[key]) : "nothing");
  }

 private:
  int64_t as_side(const char* key, const Json& value) const {
    if (!value.is_number() || value.get<double>() < 1 || value.get<double>() > 1 << 16)
      throw bad(key, "sizes in pixels");
    return value.get<int64_t>();
  }

  const Json json_;
};

void read_geometry(const Config& config, PictureRecipe& recipe) {
  recipe.crop_rounds_down = true;
  if (config.flag("do_resize", true) && config.has("size")) {
    recipe.resize = config.size("size");
    recipe.longest_side = config.has("max_size") ? config.size("max_size")[0] : config.side("size", "longest_edge");
    if (config.size_is_square()) recipe.resize.push_back(recipe.resize[0]);
  }
  if (config.flag("do_center_crop", false) && config.has("crop_size")) {
    const std::vector<int64_t> crop = config.size("crop_size");
    recipe.crop = {crop.front(), crop.back()};
  }
  if (config.has("crop_pct") && recipe.resize.size() == 1) {
    const double share = config.numbers("crop_pct", 1)[0];
    if (share < 0.01 || share > 1) throw config.bad("crop_pct", "a share up to 1");
    // These processors warp large pictures, and crop small ones.
    constexpr int64_t kWarpedFrom = 384;
    const int64_t side = recipe.resize[0];
    recipe.crop = {side, side};
    recipe.resize = side >= kWarpedFrom ? recipe.crop : Shape{static_cast<int64_t>(static_cast<double>(side) / share)};
  }
  // Pillow's numbering.
  constexpr std::array kFilters{Interpolation::nearest, Interpolation::lanczos, Interpolation::bilinear,
                                Interpolation::bicubic};
  const double filter = config.numbers("resample", 2)[0];
  if (filter < 0 || filter > 3) throw config.bad("resample", "0, 1, 2 or 3");
  recipe.interpolation = kFilters[static_cast<size_t>(filter)];
}

void read_levels(const Config& config, PictureRecipe& recipe) {
  recipe.scale = config.flag("do_rescale", true) ? config.numbers("rescale_factor", 1.0 / 255)[0] : 1;
  if (config.flag("do_normalize", config.has("image_mean"))) {
    recipe.mean = config.numbers("image_mean", 0.5);
    recipe.std = config.numbers("image_std", 0.5);
  }
  recipe.is_bgr = config.flag("do_flip_channel_order", config.flag("do_flip_channels", false));
}

}  // namespace

void read_preprocessor_config(const std::string& path, PictureRecipe& recipe) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    throw InputError("--preprocess takes imagenet or a preprocessor_config.json, and there is no file ", quote(path));
  }
  const std::string file = S_ISDIR(status.st_mode) ? path + "/preprocessor_config.json" : path;
  in_file(quote(file), [&] {
    const Config config(parse_json_text(MappedFile::open(file)->bytes()));
    read_geometry(config, recipe);
    read_levels(config, recipe);
    for (const char* step : {"do_pad", "do_thumbnail", "do_image_splitting", "rescale_offset", "keep_aspect_ratio"}) {
      if (config.flag(step, false)) log_warning(cat(quote(file), ": ", quote(step), " is not applied"));
    }
  });
}

}  // namespace mpconvert
