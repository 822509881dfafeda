#include "data/hugging_face/processor_config.h"

#include <filesystem>

#include "core/text_file.h"
#include "data/stored_array.h"

namespace mpconvert {
namespace {

constexpr const char* kNestedFile = "processor_config.json";
constexpr const char* kFlatFile = "preprocessor_config.json";

Json read_settings(const std::string& file) {
  return in_file(quote(file), [&] {
    Json json = parse_json_text(TextFile(file).text());
    if (!json.is_object()) throw InputError("expected the settings of a processor, found ", excerpt(json));
    return json;
  });
}

const Json* nested_settings(const Json& json, Medium medium) {
  const auto keys =
      medium == Medium::picture ? std::vector{"image_processor"} : std::vector{"feature_extractor", "audio_processor"};
  for (const char* key : keys) {
    if (json.contains(key) && json[key].is_object()) return &json[key];
  }
  return nullptr;
}

std::string stated_file(const std::string& path, Medium medium) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) {
    throw InputError("--preprocess takes imagenet or a ", kFlatFile, ", and there is no file ", quote(path));
  }
  // An older processor_config.json leaves the settings to the file beside it.
  if (!std::filesystem::is_directory(path, error) &&
      (std::filesystem::path(path).filename() != kNestedFile || nested_settings(read_settings(path), medium))) {
    return path;
  }
  const ModelFolder folder(path);
  const std::string file = find_processor_config(folder, medium);
  if (!file.empty()) return file;
  throw InputError(quote(folder.path()), " has no ", kFlatFile, ", and no ", kNestedFile, " with ",
                   medium == Medium::picture ? "an 'image_processor'" : "a 'feature_extractor'");
}

}  // namespace

std::string find_processor_config(const ModelFolder& folder, Medium medium) {
  const std::string nested = folder.find(kNestedFile);
  return !nested.empty() && nested_settings(read_settings(nested), medium) ? nested : folder.find(kFlatFile);
}

ProcessorConfig::ProcessorConfig(const std::string& path, Medium medium) : file(stated_file(path, medium)) {
  const Json whole = read_settings(file);
  const Json* nested = nested_settings(whole, medium);
  settings = nested ? *nested : whole;
  if (class_name().empty()) model_type = ModelFolder(file).model_type();
}

std::string ProcessorConfig::class_name() const {
  for (const char* key : {"image_processor_type", "feature_extractor_type"}) {
    if (settings.contains(key) && settings[key].is_string()) return settings[key].get<std::string>();
  }
  return "";
}

}  // namespace mpconvert
