// Makes a detector's samples say how its outputs are read, and which objects their pictures hold.
#pragma once

#include "data/open_dataset.h"
#include "options/options.h"

namespace mpconvert {

// Gives `judged`, and `working` if it is not null, their scenes. Both are prepared samples, of `judged_data` and of
// `working_data`. Nothing changes unless the model is a detector. An InputError if --max-map-drop or the labels need
// one, and it is none.
void add_scenes(const Options& options, const Model& model, const OpenedData& judged_data, DatasetPtr& judged,
                const OpenedData& working_data, DatasetPtr* working);

}  // namespace mpconvert
