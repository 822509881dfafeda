// What the local error of each config does to each projection of the outputs: (g·δ)², over samples and draws.
#pragma once

#include "search/checker.h"
#include "search/projections.h"
#include "search/sites.h"

namespace mpconvert {

struct Sensitivity {
  std::vector<double> errors;            // for each of the projections' passes
  std::optional<double> relative_noise;  // of its own results; absent if no sample reached it
  bool is_ruinous = false;               // they are not finite where the original's are

  void add(const Sensitivity& other);
};

struct Sensitivities {
  std::vector<std::vector<Sensitivity>> sites;  // for each config
  Sensitivity fixed;                            // of the nodes that the search may not change
};

// The runs of the model that one sample costs, with this many backward passes.
size_t runs_per_sample(const Sites& sites, size_t backward_passes);

// `samples` are indices in the checker's reference. Each gets `draws` seeds for each pass.
Sensitivities find_sensitivities(const SearchInput& input, const Sites& sites, const Checker& checker,
                                 const Projections& projections, const std::vector<size_t>& samples, size_t draws);

}  // namespace mpconvert
