// The settings of a Hugging Face image processor as a recipe, in their old form (sizes are numbers) and their new one
// (sizes are objects). read_preprocessor_config() is declared with the recipe.
#pragma once

#include "data/hugging_face/processor_config.h"

namespace mpconvert {

// Whether only the processor's own class is known to give its tensors.
bool needs_its_class(const ProcessorConfig& processor);

}  // namespace mpconvert
