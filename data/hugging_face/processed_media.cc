#include "data/hugging_face/processed_media.h"

#include "data/fill_inputs.h"
#include "data/hugging_face/processor.h"
#include "data/picture_recipe.h"
#include "data/prepared_dataset.h"
#include "data/preprocessor_config.h"
#include "data/sound/sound.h"

namespace mpconvert {
namespace {

// Keeps the last file, as its windows are asked for in turn.
class SoundCache {
 public:
  Tensor read(const std::string& path, int64_t rate) {
    const std::lock_guard lock(mutex_);
    if (path != path_) sound_ = read_sound(path, rate);
    path_ = path;
    return sound_;
  }

 private:
  std::mutex mutex_;
  std::string path_;
  Tensor sound_;
};

struct Excerpt {
  std::string path;
  SoundWindows windows;
  int64_t index;
};

Json request_for(const char* kind, const ProcessorConfig& config) {
  return {{"kind", kind}, {"path", config.file}, {"settings", config.settings}, {"model_type", config.model_type}};
}

Json as_job(Json request, const char* job) {
  request["job"] = job;
  return request;
}

// The options that were given, under the names of _prepare.py's PictureSteps.
Json stated_steps(const ImageSettings& images) {
  Json steps = Json::object();
  if (!images.resize.empty()) steps["resize"] = images.resize;
  if (!images.crop.empty()) steps["crop"] = {images.crop.front(), images.crop.back()};
  if (!images.interpolation.empty()) steps["interpolation"] = images.interpolation;
  if (const double scale = stated_pixel_scale(images); scale != 0) steps["scale"] = scale;
  if (!images.mean.empty()) steps["mean"] = images.mean;
  if (!images.std.empty()) steps["std"] = images.std;
  if (!images.colour_order.empty()) steps["colour_order"] = images.colour_order;
  if (!images.layout.empty()) steps["layout"] = images.layout;
  return steps;
}

void require_single_files(const std::vector<FileGroup>& groups, const ProcessorConfig& config) {
  for (const FileGroup& group : groups) {
    if (group.files.size() == 1) continue;
    throw InputError(
        group.quoted_name(), ": the processor in ", quote(config.file),
        " takes one file for each sample; give the other inputs by --input, or save the samples as arrays");
  }
}

}  // namespace

DatasetPtr processed_pictures(const std::vector<FileGroup>& groups, const std::vector<ModelInput>& inputs,
                              const ImageSettings& images) {
  const ProcessorConfig config(images.preprocess, Medium::picture);
  if (!needs_its_class(config)) return nullptr;
  const std::shared_ptr<Processor> processor = Processor::shared();
  Json request = request_for("picture", config);
  request["steps"] = stated_steps(images);
  if (!in_file(quote(config.file),
               [&] { return processor->ask(as_job(request, "describe")).facts["has_class"].get<bool>(); })) {
    return nullptr;
  }
  require_single_files(groups, config);
  std::vector<PreparedRow> rows;
  std::vector<std::string> paths;
  for (const FileGroup& group : groups) {
    const std::string& path = paths.emplace_back(group.files[0].path);
    in_file(quote(path), [&] { read_picture(path, Decode::size_only); });
    rows.push_back({group.path, "", group.label, rows.size()});
  }
  const auto prepare = [=](size_t index) {
    const Picture picture = read_picture(paths[index], Decode::pixels);
    const Tensor pixels = Tensor::from({picture.height, picture.width, picture.channels}, picture.pixels);
    return processor->ask(as_job(request, "picture"), pixels).samples.at(0);
  };
  return prepared_dataset(std::move(rows), prepare, inputs);
}

DatasetPtr processed_sounds(const std::vector<FileGroup>& groups, const std::vector<ModelInput>& inputs,
                            const std::string& path, int64_t stated_rate) {
  const ProcessorConfig config(path, Medium::sound);
  require_single_files(groups, config);
  const std::shared_ptr<Processor> processor = Processor::shared();
  Json request = request_for("sound", config);
  const Json facts = in_file(quote(config.file), [&] { return processor->ask(as_job(request, "describe")).facts; });
  const int64_t own_rate = facts["rate"], rate = own_rate ? own_rate : stated_rate, seconds = facts["seconds"];
  if (rate == 0) throw InputError(quote(config.file), " states no sampling_rate; give --sample-rate HZ");
  if (stated_rate && stated_rate != rate) {
    throw InputError("--sample-rate is ", stated_rate, ", but ", quote(config.file), " says that the model takes ",
                     rate, " Hz");
  }
  request["rate"] = rate;
  const ModelInput& input = main_input(inputs, InputRole::waveform);
  const int64_t fixed = input.rank() == 2 ? input.dim(1).size : -1;
  std::vector<PreparedRow> rows;
  std::vector<Excerpt> parts;
  for (size_t record = 0; record < groups.size(); ++record) {
    const FileGroup& group = groups[record];
    const std::string& file = group.files[0].path;
    const int64_t total = in_file(quote(file), [&] { return sound_length(file, rate); });
    const SoundWindows windows = fixed > 0 ? SoundWindows::fixed(total, fixed)
                                           : SoundWindows::even(total, (seconds > 0 ? seconds : kWindowSeconds) * rate);
    for (int64_t index = 0; index < windows.count; ++index) {
      rows.push_back({group.path, windows.count > 1 ? cat(", window ", index) : "", group.label, record});
      parts.push_back({file, windows, index});
    }
  }
  const auto prepare = [=, cache = std::make_shared<SoundCache>()](size_t row) {
    const auto& [file, windows, index] = parts[row];
    const Tensor sound = windows.cut(cache->read(file, rate), index);
    return processor->ask(as_job(request, "sound"), sound).samples.at(0);
  };
  return prepared_dataset(std::move(rows), prepare, inputs);
}

}  // namespace mpconvert
