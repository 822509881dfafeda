// Finds the parts that an output is joined from, such as a detector's boxes and scores.
#pragma once

#include <mutex>

#include "runtime/interpreter.h"

namespace mpconvert {

// Consecutive elements of an output that come from one part.
struct PartRun {
  int64_t length;
  size_t part;
};
using PartLayout = std::shared_ptr<const std::vector<PartRun>>;

// Runs the nodes between the parts and the output on tensors that are filled with each part's number.
class PartTracer {
 public:
  // Null if the output has one part.
  static std::unique_ptr<PartTracer> make(const Model& model, const Value& output);

  const std::vector<std::string>& part_names() const { return part_names_; }
  // The values of the model that layout() needs: the parts, for their shapes, and computed shapes and indices.
  std::vector<std::string> needed_values() const;
  // From any thread. Samples of the same shapes share the result.
  PartLayout layout(const Feed& observed) const;

 private:
  Model tracer_;
  std::unique_ptr<Interpreter> interpreter_;
  std::vector<std::string> part_names_, index_names_;
  std::map<std::string, Shape> constant_shapes_;
  mutable std::mutex mutex_;
  mutable std::map<uint64_t, PartLayout> layouts_;
};

}  // namespace mpconvert
