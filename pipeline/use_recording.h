// What a recording adds to the options of one model.
#pragma once

#include "options/options.h"

namespace mpconvert {

// Where --data or --eval-data holds recordings: the model's own subfolder, and its states unless they are stated.
// An InputError if none is of this model.
Options with_recordings(Options options);

}  // namespace mpconvert
