// Whether the user's labels are this model's. Wrong ones make both models score zero, so that no accuracy is lost.
#pragma once

#include "validation/metrics.h"

namespace mpconvert {

// Why they are not, as the end of "the labels don't fit output 'y': ". Empty if they are, or if there are none.
std::string describe_label_misfit(const OutputSamples& output);

}  // namespace mpconvert
