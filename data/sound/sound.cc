#include "data/sound/sound.h"

#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "data/sound/sound_decoder.h"

namespace mpconvert {
namespace {

constexpr int64_t kMaxRate = 1'000'000;

int64_t length_at(const SoundDecoder& file, int64_t rate) {
  if (file.frames() <= 0) throw InputError("it holds no sound");
  if (file.rate() < 1 || file.rate() > kMaxRate)
    throw InputError("its sample rate, ", file.rate(), " Hz, is impossible");
  if (rate < 1 || rate > kMaxRate) throw InputError("can't resample it to ", rate, " Hz");
  const int64_t length = (std::min(file.frames(), kMaxFrames) * rate + file.rate() - 1) / file.rate();
  if (std::max(file.frames(), length) > kMaxFrames) {
    throw InputError("it is longer than the limit of ", kMaxFrames, " samples; cut it into parts");
  }
  return length;
}

// Nothing in a file of floats says whether they were integers of 8, 16, 24 or 32 bits, so they can't be scaled.
void check_full_scale(std::span<const float> sound) {
  constexpr float kLoudest = 16;  // 24 dB of headroom, for mixes that were never limited
  float peak = 0;
  for (const float sample : sound) {
    if (!std::isfinite(sample)) throw InputError("the sound holds ", sample, "; save it again");
    peak = std::max(peak, std::abs(sample));
  }
  if (peak <= kLoudest) return;
  throw InputError("its samples are floats that reach ", peak, ", where full scale is 1; divide them by the range of ",
                   "the integers that they came from (32768 for 16 bits), or save them as those integers");
}

// The axis of the samples: the one of a fixed size above 1, else the last open one.
size_t time_axis(const ModelInput& input) {
  std::vector<size_t> wide, open;
  for (size_t axis = input.rank() > 1 && !input.sequence_first ? 1 : 0; axis < input.rank(); ++axis) {
    if (input.dim(axis).size > 1) wide.push_back(axis);
    if (input.dim(axis).size < 0 && !names_batch(input.dim(axis))) open.push_back(axis);
  }
  if (is_float(input.dtype()) && wide.empty() && !open.empty()) return open.back();
  if (is_float(input.dtype()) && wide.size() == 1 && open.empty() && input.rank() <= 3) return wide[0];
  throw InputError("input ", quote(input.name), " expects ", input.type,
                   ", which is no waveform of one channel; give the model's ",
                   "preprocessor_config.json with --preprocess, or save its features as arrays");
}

}  // namespace

int64_t sound_length(const std::string& path, int64_t rate) { return length_at(*SoundDecoder::open(path), rate); }

Tensor read_sound(const std::string& path, int64_t rate) {
  const std::unique_ptr<SoundDecoder> file = SoundDecoder::open(path);
  const int64_t length = length_at(*file, rate);
  Tensor mono = Tensor::zeros(DType::fp32, {file->frames()});
  file->read({mono.mutable_data<float>(), static_cast<size_t>(mono.size())});
  check_full_scale(mono.values<float>());
  if (rate == file->rate()) return mono;
  Tensor sound = Tensor::zeros(DType::fp32, {length});
  const soxr_error_t error =
      soxr_oneshot(static_cast<double>(file->rate()), static_cast<double>(rate), 1, mono.bytes(), mono.size(), nullptr,
                   sound.mutable_bytes(), sound.size(), nullptr, nullptr, nullptr, nullptr);
  if (error) throw InputError("can't resample it: ", error);
  return sound;
}

SoundWindows SoundWindows::even(int64_t total, int64_t longest) {
  const int64_t count = (total + longest - 1) / longest;
  return {count, total / count};
}

SoundWindows SoundWindows::fixed(int64_t total, int64_t length) {
  return {std::max<int64_t>(total / length, 1), length};
}

Tensor SoundWindows::cut(const Tensor& sound, int64_t index) const {
  if ((index + 1) * length <= sound.size()) return sound.part(index * length, {length}).clone();
  Tensor padded = Tensor::zeros(DType::fp32, {length});
  std::ranges::copy(sound.values<float>().subspan(std::min(index * length, sound.size())),
                    padded.mutable_data<float>());
  return padded;
}

StoredArray open_sound(const std::string& path, int64_t rate, const ModelInput& input) {
  if (rate == 0) throw InputError("the rate that the model expects is not known; give --sample-rate HZ");
  const size_t axis = input.type.shape ? time_axis(input) : 1;
  const int64_t total = sound_length(path, rate), fixed = input.type.shape ? input.dim(axis).size : -1;
  const SoundWindows windows =
      fixed > 0 ? SoundWindows::fixed(total, fixed) : SoundWindows::even(total, kWindowSeconds * rate);
  Shape shape(input.type.shape ? input.rank() : 2, 1);
  shape[axis] = windows.length;
  if (windows.count > 1) shape.insert(shape.begin(), windows.count);
  const auto kept = std::make_shared<std::pair<std::once_flag, Tensor>>();
  const auto read = [=](int64_t offset, int64_t /*count*/) {
    std::call_once(kept->first, [&] { kept->second = read_sound(path, rate); });
    return windows.cut(kept->second, offset / windows.length);
  };
  return {DType::fp32, shape, read};
}

}  // namespace mpconvert
