#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace mpconvert {

// A hash of how each value of the main graph is computed, by name. Two rewrites of one model that give a value the
// same fingerprint give it the same contents.
class Fingerprints {
 public:
  explicit Fingerprints(const Model& model);

  uint64_t of(const std::string& value) const { return values_.at(value); }
  // For each of the main graph's nodes. 0 for those that depend on constants alone.
  const std::vector<uint64_t>& nodes() const { return nodes_; }

 private:
  std::unordered_map<std::string, uint64_t> values_;
  std::vector<uint64_t> nodes_;
};

}  // namespace mpconvert
