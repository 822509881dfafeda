#include "pipeline/tasks/model_family.h"

#include <unistd.h>

#include "data/decoder.h"

namespace mpconvert {
namespace {

constexpr const char *kEncoder = "encoder_model.onnx", *kUncached = "decoder_model.onnx";
constexpr const char *kWithCache = "decoder_with_past_model.onnx", *kMerged = "decoder_model_merged.onnx";

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// Empty if there is no such file.
std::string sibling(const std::string& path, const char* name) {
  const std::string file = folder_of(path) + name;
  return access(file.c_str(), F_OK) == 0 ? file : "";
}

}  // namespace

std::optional<ModelFamily> ModelFamily::of(const std::string& path, const Model& model) {
  const std::string uncached = sibling(path, kUncached), merged = sibling(path, kMerged);
  if (path == sibling(path, kEncoder)) {
    if (uncached.empty() && merged.empty()) return {};
    return ModelFamily{path, uncached.empty() ? merged : uncached, uncached.empty() ? merged : uncached}.quickest();
  }
  const Decoder decoder = signature_of(model)->decoder;
  ModelFamily family{decoder.reads_encoder ? sibling(path, kEncoder) : "", path, path};
  if (decoder.form == Decoder::Form::none || (decoder.reads_encoder && family.encoder.empty())) return {};
  if (path == sibling(path, kWithCache) && !(uncached.empty() && merged.empty())) {
    family.first_step = uncached.empty() ? merged : uncached;
  }
  return family;
}

ModelFamily ModelFamily::quickest() const {
  if (first_step != sibling(first_step, kUncached) && first_step != sibling(first_step, kMerged)) return *this;
  if (const std::string merged = sibling(first_step, kMerged); !merged.empty()) return {encoder, merged, merged};
  const std::string with_cache = sibling(first_step, kWithCache);
  return {encoder, first_step, with_cache.empty() ? first_step : with_cache};
}

}  // namespace mpconvert
