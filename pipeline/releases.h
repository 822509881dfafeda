// Holds a conversion to the release of ONNX Runtime that must load it.
#pragma once

#include "report/report.h"
#include "validation/runtime_judge.h"

namespace mpconvert {

// A named library or runner sets --runtime-version, unless that is older or a recipe's plan is replayed. `runtime` is
// null if none has been started.
void imply_release(Options& options, const RuntimeJudge* runtime);

// Lowers the IR version. An InputError if the release lacks what the model has before it is converted.
void fit_to_release(Model& prepared, const PassSettings& settings);

// Records the oldest release that loads the converted model, and fails the verdict if that is too new. Warns of the
// nodes that the target leaves to the CPU.
void check_release(const Model& converted, Report& report);

}  // namespace mpconvert
