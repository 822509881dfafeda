#include "data/preprocessor_config.h"

#include <algorithm>
#include <array>
#include <cmath>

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

// The settings that a recipe follows, or that change no pixel.
constexpr std::string_view kFollowedKeys[] = {"do_resize",
                                              "size",
                                              "max_size",
                                              "resample",
                                              "do_center_crop",
                                              "crop_size",
                                              "crop_pct",
                                              "do_rescale",
                                              "rescale_factor",
                                              "do_normalize",
                                              "image_mean",
                                              "image_std",
                                              "do_flip_channel_order",
                                              "do_flip_channels",
                                              "do_convert_rgb",
                                              "do_reduce_labels",
                                              "pad_size"};

class Config {
 public:
  explicit Config(const ProcessorConfig& processor) : json_(processor.settings) {
    const std::string name = lower_case(processor.class_name());
    family_ = name.empty() ? processor.model_type
                           : name.substr(0, std::min(name.find("imageprocessor"), name.find("featureextractor")));
    if (!has("size") && !has("image_mean") && !has("do_resize") && !has("crop_size") && name.empty()) {
      throw InputError("expected the settings of an image processor, such as 'size' and 'image_mean'");
    }
    const Json defaults = parse_json_text(kKnownProcessors).value(family_, Json::object());
    is_known_ = !defaults.empty();
    for (const auto& item : defaults.items()) json_.emplace(item.key(), item.value());
  }

  bool is_known() const { return is_known_; }

  // The first setting that asks for what a recipe can't do. Empty if there is none.
  std::string step_beyond_a_recipe() const {
    for (const auto& item : json_.items()) {
      const std::string& key = item.key();
      const Json& value = item.value();
      if (value.is_null() || value == false) continue;
      if ((key == "size" && value.contains("max_height")) || (key == "resample" && (value == 4 || value == 5)))
        return key;
      if (std::ranges::count(kFollowedKeys, key)) continue;
      // The known classes have no other settings than switches. Of an unknown one, the name is all that we have.
      if (key.starts_with("do_") ||
          (!is_known_ && mentions(key, {"size", "crop", "pad", "scale", "multiple", "aspect", "pixels", "mean", "std",
                                        "norm", "flip", "tile", "include_top"}))) {
        return key;
      }
    }
    return "";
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
      if (!item.is_number() || !std::isfinite(item.get<double>())) throw bad(key, "numbers");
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
    if (is_known_) return family_ != "clip" && family_ != "bit" && family_ != "siglip";
    return !(flag("do_center_crop", false) || has("max_size"));
  }

  InputError bad(const char* key, std::string_view expected) const {
    return InputError(quote(key), " must be ", expected, ", found ", has(key) ? excerpt(json_[key]) : "nothing");
  }

 private:
  int64_t as_side(const char* key, const Json& value) const {
    if (!value.is_number() || !(value.get<double>() >= 1 && value.get<double>() <= 1 << 16))
      throw bad(key, "sizes in pixels");
    return value.get<int64_t>();
  }

  Json json_;
  std::string family_;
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

}  // namespace

bool needs_its_class(const ProcessorConfig& processor) {
  if (processor.class_name().empty() && processor.model_type.empty()) return false;
  return in_file(quote(processor.file), [&] {
    const Config config(processor);
    return !config.is_known() || !config.step_beyond_a_recipe().empty();
  });
}

void read_preprocessor_config(const std::string& path, PictureRecipe& recipe) {
  const ProcessorConfig processor(path, Medium::picture);
  in_file(quote(processor.file), [&] {
    const Config config(processor);
    if (const std::string step = config.step_beyond_a_recipe(); !step.empty()) {
      throw InputError("only the processor's own class can follow ", quote(step),
                       "; name it as 'image_processor_type', or save the samples as arrays");
    }
    read_geometry(config, recipe);
    read_levels(config, recipe);
  });
}

}  // namespace mpconvert
