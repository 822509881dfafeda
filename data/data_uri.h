// Pictures and sound as data: URIs, for a page that loads nothing else.
#pragma once

#include <span>
#include <string>

#include "data/picture.h"

namespace mpconvert {

// `picture` is RGB.
std::string png_data_uri(const Picture& picture);
// One channel of 16 bits. `full_scale` is the amplitude that is played loudest.
std::string wav_data_uri(std::span<const float> sound, int64_t sample_rate, float full_scale);

}  // namespace mpconvert
