// Decodes a sound file to one channel, at its own rate: MP3 by mpg123, and the other formats by libsndfile.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace mpconvert {

// In each channel, before and after resampling: 93 minutes at 48 kHz.
inline constexpr int64_t kMaxFrames = int64_t{1} << 28;

// Its InputErrors leave naming the file to the caller.
class SoundDecoder {
 public:
  static std::unique_ptr<SoundDecoder> open(const std::string& path);
  virtual ~SoundDecoder() = default;

  int64_t rate() const { return rate_; }
  // Counted, if the file does not state it. The count may stop once it is past kMaxFrames.
  int64_t frames() const { return frames_; }
  // Fills `mono`, which holds frames() zeros. Call it once.
  virtual void read(std::span<float> mono) = 0;

 protected:
  int64_t rate_ = 0, frames_ = 0;
};

}  // namespace mpconvert
