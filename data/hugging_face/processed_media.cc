#include "data/hugging_face/processed_media.h"

#include "data/fill_inputs.h"
#include "data/hugging_face/processor.h"
#include "data/picture.h"
#include "data/prepared_dataset.h"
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

}  // namespace

DatasetPtr processed_pictures(const std::vector<FileGroup>& groups, const std::vector<ModelInput>& inputs,
                              const std::string& config) {
  const std::shared_ptr<Processor> processor = Processor::shared();
  processor->ask({{"job", "describe"}, {"kind", "picture"}, {"path", config}});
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
    return processor->ask({{"job", "picture"}, {"path", config}}, pixels).samples.at(0);
  };
  return prepared_dataset(std::move(rows), prepare, inputs);
}

DatasetPtr processed_sounds(const std::vector<FileGroup>& groups, const std::vector<ModelInput>& inputs,
                            const std::string& config, int64_t stated_rate) {
  const std::shared_ptr<Processor> processor = Processor::shared();
  const Json facts = processor->ask({{"job", "describe"}, {"kind", "sound"}, {"path", config}}).facts;
  const int64_t own_rate = facts["rate"], rate = own_rate ? own_rate : stated_rate, seconds = facts["seconds"];
  if (rate == 0) throw InputError(quote(config), " states no sampling_rate; give --sample-rate HZ");
  if (stated_rate && stated_rate != rate) {
    throw InputError("--sample-rate is ", stated_rate, ", but ", quote(config), " says that the model takes ", rate,
                     " Hz");
  }
  const ModelInput& input = main_input(inputs, InputRole::waveform);
  const int64_t fixed = input.rank() == 2 ? input.dim(1).size : -1;
  std::vector<PreparedRow> rows;
  std::vector<Excerpt> parts;
  for (size_t record = 0; record < groups.size(); ++record) {
    const FileGroup& group = groups[record];
    const std::string& path = group.files[0].path;
    const int64_t total = in_file(quote(path), [&] { return sound_length(path, rate); });
    const SoundWindows windows = fixed > 0 ? SoundWindows::fixed(total, fixed)
                                           : SoundWindows::even(total, (seconds > 0 ? seconds : kWindowSeconds) * rate);
    for (int64_t index = 0; index < windows.count; ++index) {
      rows.push_back({group.path, windows.count > 1 ? cat(", window ", index) : "", group.label, record});
      parts.push_back({path, windows, index});
    }
  }
  const auto prepare = [=, cache = std::make_shared<SoundCache>()](size_t row) {
    const auto& [path, windows, index] = parts[row];
    const Tensor sound = windows.cut(cache->read(path, rate), index);
    return processor->ask({{"job", "sound"}, {"path", config}, {"rate", rate}}, sound).samples.at(0);
  };
  return prepared_dataset(std::move(rows), prepare, inputs);
}

}  // namespace mpconvert
