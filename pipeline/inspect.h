#pragma once

#include "options/options.h"
#include "report/inspection.h"

namespace mpconvert {

Inspection inspect_model(const Options& options);

}  // namespace mpconvert
