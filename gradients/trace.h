// What a forward run leaves for its backward passes.
#pragma once

#include "gradients/activity.h"
#include "gradients/gradients.h"

namespace mpconvert {

struct ValueRecord {
  DType dtype = DType::undefined;  // undefined if the run did not compute the value
  Shape shape;
  Datum datum;  // empty unless it is kept; perhaps channels-last
  bool finite = true;
};

class Trace {
 public:
  // The interpreter must watch the values that `activity` records.
  Trace(const Activity& activity, const Interpreter& interpreter, const Feed& feed, uint64_t sample);

  const Activity& activity() const { return activity_; }
  uint64_t sample() const { return sample_; }
  const Feed& values() const { return values_; }
  const Branches& branches() const { return branches_; }
  // The nodes that ran, in order. An If follows the nodes of its branch.
  std::vector<const Node*> tape() const;
  // A hash of the branches, and of all but the elements of each record.
  uint64_t signature() const { return signature_; }

  const ValueRecord& record(const Value* value) const;
  const Shape& shape(const Value* value) const;
  // Of a kept value or a constant: dense, and with 16-bit floats widened.
  Tensor tensor(const Value* value) const;

 private:
  class Recorder;
  void find_branches(const Graph& graph);

  const Activity& activity_;
  uint64_t sample_, signature_ = 0;
  std::vector<ValueRecord> records_;
  Feed values_;
  Branches branches_;
};

// Of an fp32 tensor.
bool is_all_finite(const Tensor& tensor);

}  // namespace mpconvert
