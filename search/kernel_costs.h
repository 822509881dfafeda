// The cost model of a speed search: what each layer takes in the runtime, by the runtime's own profile.
#pragma once

#include "passes/apply_plan.h"
#include "runtime/ort/ort_runner.h"

namespace mpconvert {

// Seconds by the name of a product of the prepared graph. Every other kernel is charged to the nearest product: a
// quantizer to the one that it feeds, and the rest to the one before.
std::map<std::string, double> time_layers(const Model& prepared, const Model& written,
                                          const std::vector<KernelTime>& kernels);

// Two quantized layers between which values stay in integers. If only one of them is quantized, `elements` must be
// converted and laid out anew.
struct IntegerLink {
  std::string source, reader;
  double elements;
};
std::vector<IntegerLink> find_integer_links(const Model& prepared, const Rewritten& quantized,
                                            const ModelStatistics& statistics);

}  // namespace mpconvert
