// The part of the page that shows the worst pictures with both models' boxes, and plays the worst waveform.
#pragma once

#include "report/report.h"

namespace mpconvert {

// Figures, or nothing if no output holds boxes or sound.
std::string picture_figures(const Report& report);
std::string sound_figures(const Report& report);

}  // namespace mpconvert
