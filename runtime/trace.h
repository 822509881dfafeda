// The trace on standard error, and the Chrome profile.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

// Whether either is on.
bool is_tracing();
// Records a step that began at `started`, by now_seconds(), and has just ended.
void trace_step(const Step& step, const std::string& inputs, std::span<const Datum> outputs, double started);

}  // namespace mpconvert
