#include "data/sound/sound.h"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>

#include "core/file_kind.h"
#include "core/mapped_file.h"

namespace mpconvert {
namespace {

// In each channel, before and after resampling: 93 minutes at 48 kHz.
constexpr int64_t kMaxFrames = int64_t{1} << 28;
constexpr int64_t kMaxRate = 1'000'000;

// libsndfile reads what there is of a cut-off file, and notes the loss only in its log.
bool log_shows_loss(std::string_view log) {
  // A writer that can't seek, such as ffmpeg into a pipe, leaves a size near the largest instead.
  constexpr int64_t kPlaceholderSize = 0x7fff0000;
  constexpr std::string_view kDataChunk = "\ndata : ";
  if (log.find("lacks an end-of-stream bit") != std::string_view::npos) return true;
  const size_t start = log.find(kDataChunk);
  if (start == std::string_view::npos) return false;
  const std::string line(log.substr(start + kDataChunk.size(), log.find('\n', start + 1) - start - kDataChunk.size()));
  const int64_t declared = std::strtoll(line.c_str(), nullptr, 10);
  return line.find("should be") != std::string::npos && declared > 0 && declared < kPlaceholderSize;
}

class SoundFile {
 public:
  explicit SoundFile(const std::string& path) {
    MappedFile::open(path);         // it names the cause if the file can't be read, and does not wait on a pipe
    static std::mutex error_mutex;  // a failed open leaves its cause in a global
    const std::lock_guard lock(error_mutex);
    file_.reset(sf_open(path.c_str(), SFM_READ, &info_));
    if (!file_)
      throw InputError(wrong_format(path, cat("a whole WAV, FLAC, Ogg or MP3 file (", sf_strerror(nullptr), ')')));
    std::array<char, 1 << 14> log{};
    sf_command(file_.get(), SFC_GET_LOG_INFO, log.data(), log.size());
    if (log_shows_loss(log.data()) || info_.frames == SF_COUNT_MAX) throw cut_off();
    if (info_.frames <= 0) throw InputError("it holds no sound");
    if (info_.samplerate < 1 || info_.samplerate > kMaxRate)
      throw InputError("its sample rate, ", info_.samplerate, " Hz, is impossible");
  }

  int64_t length_at(int64_t rate) const {
    if (rate < 1 || rate > kMaxRate) throw InputError("can't resample it to ", rate, " Hz");
    const int64_t length =
        (std::min<int64_t>(info_.frames, kMaxFrames) * rate + info_.samplerate - 1) / info_.samplerate;
    if (std::max<int64_t>(info_.frames, length) > kMaxFrames) {
      throw InputError("it is longer than the limit of ", kMaxFrames, " samples; cut it into parts");
    }
    return length;
  }

  Tensor read(int64_t rate) const {
    Tensor sound = Tensor::zeros(DType::fp32, {length_at(rate)});
    const std::vector<float> mono = read_mono();
    if (rate == info_.samplerate) {
      std::ranges::copy(mono, sound.mutable_data<float>());
    } else if (const soxr_error_t error =
                   soxr_oneshot(info_.samplerate, static_cast<double>(rate), 1, mono.data(), mono.size(), nullptr,
                                sound.mutable_bytes(), sound.size(), nullptr, nullptr, nullptr, nullptr)) {
      throw InputError("can't resample it: ", error);
    }
    return sound;
  }

 private:
  static InputError cut_off() { return InputError("the sound is cut off or damaged; save or copy it again"); }

  std::vector<float> read_mono() const {
    constexpr int64_t kBlockFrames = 4096;
    std::vector<float> mono, block(kBlockFrames * info_.channels);
    while (const int64_t frames = sf_readf_float(file_.get(), block.data(),
                                                 std::min<int64_t>(kBlockFrames, info_.frames - std::ssize(mono)))) {
      for (const float* frame = block.data(); frame < block.data() + frames * info_.channels; frame += info_.channels) {
        mono.push_back(std::accumulate(frame, frame + info_.channels, 0.0F) / static_cast<float>(info_.channels));
      }
    }
    // The length of an MP3 file may be an estimate from its size.
    const bool is_estimate = (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG;
    if (std::ssize(mono) < (is_estimate ? info_.frames * 9 / 10 : info_.frames)) throw cut_off();
    return mono;
  }

  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
};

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

int64_t sound_length(const std::string& path, int64_t rate) { return SoundFile(path).length_at(rate); }

Tensor read_sound(const std::string& path, int64_t rate) { return SoundFile(path).read(rate); }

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
