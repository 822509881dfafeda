// Sound files: decoded, mixed down to one channel, and resampled by soxr.
#pragma once

#include "data/model_inputs.h"
#include "data/stored_array.h"

namespace mpconvert {

// Longer sound is cut into windows, as attention's cost grows with the square of the length.
inline constexpr int64_t kWindowSeconds = 30;

// The number of samples at `rate`. These throw InputErrors that leave naming the file to the caller.
int64_t sound_length(const std::string& path, int64_t rate);
// That many samples, within ±1.
Tensor read_sound(const std::string& path, int64_t rate);

struct SoundWindows {
  int64_t count = 1, length = 0;

  // Of the same length, none over `longest`.
  static SoundWindows even(int64_t total, int64_t longest);
  // A shorter rest is dropped, unless it is all that there is.
  static SoundWindows fixed(int64_t total, int64_t length);
  // Padded with silence.
  Tensor cut(const Tensor& sound, int64_t index) const;
};

// A stack of windows in the input's shape. `rate` is 0 if it is not known, which is an InputError.
StoredArray open_sound(const std::string& path, int64_t rate, const ModelInput& input);

}  // namespace mpconvert
