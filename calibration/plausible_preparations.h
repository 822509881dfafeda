// Works out from a model how its pictures may be prepared. To rule out the true preparation ruins the converted model,
// and to keep a false one only costs a little, so each test rules out only what is far off.
#pragma once

#include "data/picture_preparation.h"
#include "runtime/run_settings.h"

namespace mpconvert {

// Never empty. `samples` hold raw pictures, with their labels if they have any.
Preparations plausible_preparations(const Model& model, const DatasetPtr& samples, const RawPictures& pictures,
                                    const RunSettings& settings);

}  // namespace mpconvert
