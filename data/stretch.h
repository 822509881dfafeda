// Samples of other sizes, made from the user's own: pictures are resized, and all else is joined and cut.
#pragma once

#include "data/input_axes.h"

namespace mpconvert {

// A size for one open axis, or for the two sides of an area. The keys are positions in the list of open axes.
using AxisSizes = std::map<size_t, int64_t>;

// Masks, positions and lengths follow. Joined texts keep one first and one last token, and the rows of a batch are
// padded where the model is told of it. Sources are used again if they are too few. Of a batch that is cut, this is the
// nth piece.
Feed stretch_sample(const std::vector<InputAxis>& axes, const std::vector<Feed>& sources, const AxisSizes& sizes,
                    size_t piece = 0);

// How many sources fill these sizes, on average.
size_t sources_needed(const std::vector<InputAxis>& axes, const AxisSizes& sizes);

}  // namespace mpconvert
