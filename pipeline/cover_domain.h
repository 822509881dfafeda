// Chooses the sizes that the verdict must cover: those of --dim or the default, as far as the model takes them.
#pragma once

#include "pipeline/samples.h"

namespace mpconvert {

// An InputError if --dim names no open axis. The models of a folder need not all have it, and draw a warning.
void check_stated_axes(const Options& options, const Model& model, std::vector<std::string>& warnings);

// Fills in the ends of `samples` and the axes of its domain, by running the original. The axes that `converted` has
// fixed, if it is given, stay so. Returns the seconds that the verdict needs for the ends.
double cover_domain(const Options& options, const Model& original, SampleSplit& samples,
                    const Model* converted = nullptr);

}  // namespace mpconvert
