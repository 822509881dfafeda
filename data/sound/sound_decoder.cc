#include "data/sound/sound_decoder.h"

#include <mpg123.h>
#include <sndfile.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>
#include <vector>

#include "core/error.h"
#include "core/file_kind.h"
#include "core/mapped_file.h"

namespace mpconvert {
namespace {

InputError cut_off_sound() { return InputError("the sound is cut off or damaged; save or copy it again"); }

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

class SndfileDecoder : public SoundDecoder {
 public:
  explicit SndfileDecoder(const std::string& path) {
    open_file(path);
    std::array<char, 1 << 14> log{};
    sf_command(file_.get(), SFC_GET_LOG_INFO, log.data(), log.size());
    if (log_shows_loss(log.data())) throw cut_off_sound();
    rate_ = info_.samplerate;
    frames_ = info_.frames;
    if (frames_ != SF_COUNT_MAX || is_a(SF_FORMAT_MPEG)) return;
    // An encoder that writes FLAC into a pipe can't go back to state the length.
    if (!is_a(SF_FORMAT_FLAC)) throw cut_off_sound();
    frames_ = 0;
    while (const int64_t count = frames_ > kMaxFrames ? 0 : read_block(kBlockFrames)) frames_ += count;
    open_file(path);
  }

  bool is_a(int format) const { return (info_.format & SF_FORMAT_TYPEMASK) == format; }

  void read(std::span<float> mono) override {
    const int channels = info_.channels;
    while (!mono.empty()) {
      const int64_t count = read_block(std::min<int64_t>(kBlockFrames, std::ssize(mono)));
      if (count == 0) throw cut_off_sound();
      for (int64_t frame = 0; frame < count; ++frame) {
        const float* first = block_.data() + frame * channels;
        mono[frame] = std::accumulate(first, first + channels, 0.0F) / static_cast<float>(channels);
      }
      mono = mono.subspan(count);
    }
  }

 private:
  static constexpr int64_t kBlockFrames = 4096;

  void open_file(const std::string& path) {
    static std::mutex error_mutex;  // a failed open leaves its cause in a global
    const std::lock_guard lock(error_mutex);
    info_ = {};
    file_.reset(sf_open(path.c_str(), SFM_READ, &info_));
    if (!file_) {
      throw InputError(wrong_format(path, cat("a whole WAV, FLAC, Ogg or MP3 file (", sf_strerror(nullptr), ')')));
    }
  }

  int64_t read_block(int64_t frames) {
    block_.resize(frames * info_.channels);
    const int64_t count = sf_readf_float(file_.get(), block_.data(), frames);
    if (sf_error(file_.get()) != SF_ERR_NO_ERROR) throw cut_off_sound();
    return count;
  }

  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
  std::vector<float> block_;
};

// libsndfile stops at the length that it estimates from the first frame's bit rate. mpg123 can count the frames.
class Mp3Decoder : public SoundDecoder {
 public:
  explicit Mp3Decoder(const std::string& path) {
    mpg123_handle* file = file_.get();
    if (!file) throw std::bad_alloc();
    require(mpg123_param(file, MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_MONO_MIX, 0));
    require(mpg123_format_none(file));
    require(mpg123_format2(file, 0, MPG123_MONO, MPG123_ENC_FLOAT_32));
    require(mpg123_open(file, path.c_str()));
    rate_ = current_rate();
    require(mpg123_set_filesize(file, -1));  // so that a length is one that the file states, and no estimate
    const int64_t stated = mpg123_length(file);
    require(mpg123_scan(file));
    frames_ = mpg123_length(file);
    // Programs that trim a file often leave its header as it was.
    if (frames_ < stated / 10 * 9) throw cut_off_sound();
  }

  void read(std::span<float> mono) override {
    while (!mono.empty()) {
      size_t bytes = 0;
      const int status = mpg123_read(file_.get(), mono.data(), mono.size_bytes(), &bytes);
      mono = mono.subspan(bytes / sizeof(float));
      if (status == MPG123_DONE) return;
      if (status != MPG123_NEW_FORMAT) {
        require(status);
      } else if (const int64_t rate = current_rate(); rate != rate_) {
        throw InputError("its sample rate changes from ", rate_, " to ", rate, " Hz; save it again at one rate");
      }
    }
  }

 private:
  static void require(int status) {
    if (status != MPG123_OK) throw cut_off_sound();
  }

  int64_t current_rate() {
    long rate = 0;
    require(mpg123_getformat(file_.get(), &rate, nullptr, nullptr));
    return rate;
  }

  std::unique_ptr<mpg123_handle, void (*)(mpg123_handle*)> file_{mpg123_new(nullptr, nullptr), mpg123_delete};
};

}  // namespace

std::unique_ptr<SoundDecoder> SoundDecoder::open(const std::string& path) {
  MappedFile::open(path);  // it names the cause if the file can't be read, and does not wait on a pipe
  auto decoder = std::make_unique<SndfileDecoder>(path);
  if (decoder->is_a(SF_FORMAT_MPEG)) return std::make_unique<Mp3Decoder>(path);
  return decoder;
}

}  // namespace mpconvert
