// Only for files in graph/.
#pragma once

#include <onnx/onnx_pb.h>

namespace mpconvert {

// ONNX's inliner ignores the defaults of a function's attributes. This writes them into each call that leaves one out,
// also where the call passes on an attribute that its own caller left out. A function is copied for each set of
// attributes that it is called with. The functions must not call themselves.
void spell_out_defaults(onnx::ModelProto& model);

}  // namespace mpconvert
