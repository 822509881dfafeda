// What the user's samples say of a model's states, and the stream that they make.
#pragma once

#include "data/dataset.h"
#include "options/options.h"

namespace mpconvert {

// Completes the model's signature. Samples that can't be read or run show nothing; a later stage says why.
void find_states_in_data(Model& model, const Options& options);

// See data/long_stream.h. The stream is as long as the compute budget affords.
DatasetPtr streamed(DatasetPtr samples, const Model& model, const Options& options);

}  // namespace mpconvert
