// The models that generate text together: an encoder, and the forms of a decoder, as Optimum names their files.
#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"

namespace mpconvert {

// The paths of originals. The first and the later steps may be one file's.
struct ModelFamily {
  std::string encoder;  // empty if there is none
  std::string first_step, later_steps;

  // Those that `model`, loaded from `path`, generates with. Absent if it is neither a decoder nor a decoder's encoder.
  static std::optional<ModelFamily> of(const std::string& path, const Model& model);
  // The quickest of the family's files to generate with.
  ModelFamily quickest() const;
  bool operator==(const ModelFamily&) const = default;
};

}  // namespace mpconvert
