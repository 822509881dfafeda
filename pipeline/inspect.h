#pragma once

#include "report/inspection.h"
#include "options/options.h"

namespace mpconvert {


Inspection inspect_model(const Options& options);


}  // namespace mpconvert
