// Initializers that are also listed as inputs. From file format 4 on, they are defaults that a caller may override.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

// Turns each into an input with a default_value. Before format 4 every initializer had to be listed, so there they
// become plain weights.
void separate_defaults(Model& model);

// Some exporters list every weight as an input, and nothing could be reduced if all stayed feedable. If the defaults
// hold most of the model's bytes, these are those that look like weights: all but the inputs whose declared shape is
// open, and the float scalars that multiply or divide, such as a temperature.
std::vector<Value*> defaults_that_are_weights(const Model& model);

// Makes the defaults of these inputs constants, and takes them off the list of inputs.
void freeze_defaults(Model& model, const std::vector<Value*>& inputs);

}  // namespace mpconvert
