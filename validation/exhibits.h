// The worst samples of an output, kept so that people can see or hear them.
#pragma once

#include "validation/metrics/detections.h"

namespace mpconvert {

struct Exhibits {
  std::vector<ComparedPicture> pictures;  // the worst first
  Tensor expected_sound, actual_sound;    // undefined unless it is a waveform
  std::string sound_sample;
};

// Null if the output holds no boxes.
std::shared_ptr<const Exhibits> worst_pictures(const OutputSamples& output);

// The position of the sample with the largest spectral distance. Absent if none has any.
std::optional<size_t> worst_waveform(const OutputSamples& output);
// The start of the first waveform in each batch. Null if either is missing.
std::shared_ptr<const Exhibits> sound_exhibits(const Datum& expected, const Datum& actual, std::string sample);

}  // namespace mpconvert
