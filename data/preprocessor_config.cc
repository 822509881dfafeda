// Hugging Face's preprocessor_config.json, in its old form (sizes are numbers) and its new one (sizes are objects).
#include <sys/stat.h>

#include <array>

#include "core/log.h"
#include "core/text_file.h"
#include "data/json_text.h"
#include "data/picture_recipe.h"

namespace mpconvert {
namespace {

// The processors that a test shows this reader to equal, with the defaults that lie in their classes.
constexpr std::string_view kKnownProcessors = R"({
  "vit": {"size": 224, "resample": 2, "do_normalize": true},
  "siglip": {"size": {"height": 224, "width": 224}, "resample": 3, "do_normalize": true},
  "deit": {"size": 256, "resample": 3, "do_normalize": true, "do_center_crop": true, "crop_size": 224},
  "beit": {"size": 224, "resample": 3, "do_normalize": true, "do_center_crop": false, "crop_size": 224},
  "convnext": {"size": 384, "resample": 3, "do_normalize": true, "crop_pct": 0.875},
  "clip": {"size": {"shortest_edge": 224}, "resample": 3, "do_normalize": true, "do_center_crop": true, "crop_size": 224,
           "image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]},
  "bit": {"size": {"shortest_edge": 224}, "resample": 3, "do_normalize": true, "do_center_crop": true, "crop_size": 224,
          "image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
})";

class Config {
 public:
  explicit Config(Json json) : json_(std::move(json)) {
    if (!json_.is_object() ||
        (!has("size") && !has("image_mean") && !has("do_resize") && !has("crop_size") && processor().empty())) {
      throw InputError("expected the settings of an image processor, such as 'size' and 'image_mean'");
    }
    const Json defaults = parse_json_text(kKnownProcessors).value(family(), Json::object());
    is_known_ = !defaults.empty();
    for (const auto& item : defaults.items()) json_.emplace(item.key(), item.value());
  }

  // The class that the file names, if it does.
  std::string processor() const {
    const Json name = json_.value("image_processor_type", json_.value("feature_extractor_type", Json()));
    return name.is_string() ? name.get<std::string>() : "";
  }
  std::string family() const {
    const std::string name = lower_case(processor());
    return name.substr(0, std::min(name.find("imageprocessor"), name.find("featureextractor")));
  }
  bool is_known() const { return is_known_; }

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
    if (is_known_) return family() != "clip" && family() != "bit" && family() != "siglip";
    return !(flag("do_center_crop", false) || has("max_size"));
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

  Json json_;
  bool is_known_ = false;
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

std::vector<std::string> steps_not_applied(const Config& config) {
  std::vector<std::string> steps;
  for (const char* step : {"do_pad", "do_thumbnail", "do_image_splitting", "rescale_offset", "keep_aspect_ratio"}) {
    if (config.flag(step, false)) steps.emplace_back(step);
  }
  return steps;
}

}  // namespace

std::string preprocessor_config_file(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    throw InputError("--preprocess takes imagenet or a preprocessor_config.json, and there is no file ", quote(path));
  }
  return S_ISDIR(status.st_mode) ? path + "/preprocessor_config.json" : path;
}

std::string processor_to_hand_over(const std::string& path) {
  const std::string file = preprocessor_config_file(path);
  return in_file(quote(file), [&] {
    const Config config(parse_json_text(TextFile(file).text()));
    return config.is_known() && steps_not_applied(config).empty() ? "" : config.processor();
  });
}

void read_preprocessor_config(const std::string& path, PictureRecipe& recipe) {
  const std::string file = preprocessor_config_file(path);
  in_file(quote(file), [&] {
    const Config config(parse_json_text(TextFile(file).text()));
    read_geometry(config, recipe);
    read_levels(config, recipe);
    for (const std::string& step : steps_not_applied(config))
      log_warning(cat(quote(file), ": ", quote(step), " is not applied"));
  });
}

}  // namespace mpconvert
