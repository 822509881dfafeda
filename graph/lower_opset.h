// A model is raised to the opset that any of its plans might need. One plan seldom needs it all.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Takes the model back to the oldest opset in which its nodes mean what they do now: not below that of its file, nor
// below 13, before which too much was written otherwise.
void lower_opset(Model& model);

}  // namespace mpconvert
