#include "gradients/trace.h"

#include <bit>

#include "core/cast.h"
#include "core/hash.h"
#include "core/minifloat.h"
#include "kernels/operand.h"
#include "runtime/layout_observer.h"

namespace mpconvert {
namespace {

void append_to_tape(const Graph& graph, const Branches& branches, std::vector<const Node*>& tape) {
  for (const Node* node = graph.first_node(); node; node = node->next()) {
    if (const Graph* taken = taken_branch(*node, branches)) append_to_tape(*taken, branches, tape);
    tape.push_back(node);
  }
}

Tensor as_fp32(const Tensor& tensor) {
  return is_minifloat(tensor.dtype()) ? decode_minifloat(tensor) : cast(tensor, DType::fp32);
}

}  // namespace

class Trace::Recorder : public LayoutObserver {
 public:
  explicit Recorder(Trace& trace) : trace_(trace) {}

  void on_value(const Value& value, const Tensor& tensor) override { note(value, {tensor}); }
  bool on_channels_last(const Value& value, const Tensor& tensor) override {
    note(value, from_channels_last(tensor));
    return true;
  }

 private:
  void note(const Value& value, Datum datum) {
    const ValueUse& use = *trace_.activity_.find(&value);
    const DType dtype = datum.tensor.dtype();
    if (is_float(dtype) && (use.wanted || use.root)) {
      datum = {dense(datum)};  // one copy serves both purposes
      trace_.values_[value.name] = as_fp32(datum.tensor);
    }
    trace_.records_[use.index] = {dtype, shape_of(datum), use.kept ? datum : Datum(),
                                  !use.kept || dtype != DType::fp32 || is_all_finite(datum.tensor)};
  }

  Trace& trace_;
};

Trace::Trace(const Activity& activity, const Interpreter& interpreter, const Feed& feed, uint64_t sample)
    : activity_(activity), sample_(sample), records_(activity.size()) {
  Recorder recorder(*this);
  interpreter.run(feed, &recorder, sample);
  for (const auto& [name, root] : activity.roots()) {
    if (root->constant) values_[name] = as_fp32(root->constant->load());
  }
  find_branches(*activity.model().graph);
  for (const ValueRecord& each : records_) {
    signature_ = mix(mix(signature_, 2 * static_cast<uint64_t>(each.dtype) + each.finite), each.shape.size());
    for (const int64_t size : each.shape) signature_ = mix(signature_, size);
  }
}

void Trace::find_branches(const Graph& graph) {
  for (const Node* node = graph.first_node(); node; node = node->next()) {
    if (!node->is("If")) continue;
    const bool condition = to_integer(tensor(node->input(0))) != 0;
    branches_[node->name] = condition;
    signature_ = mix(signature_, condition);
    find_branches(*taken_branch(*node, branches_));
  }
}

std::vector<const Node*> Trace::tape() const {
  std::vector<const Node*> nodes;
  append_to_tape(*activity_.model().graph, branches_, nodes);
  return nodes;
}

const ValueRecord& Trace::record(const Value* value) const {
  const ValueUse* use = activity_.find(value);
  if (!use) throw InternalError("value ", quote(value->name), " was not recorded");
  return records_[use->index];
}

const Shape& Trace::shape(const Value* value) const {
  const Weight* weight = activity_.constant(value);
  return weight ? weight->shape() : record(value).shape;
}

Tensor Trace::tensor(const Value* value) const {
  const Weight* weight = activity_.constant(value);
  return weight ? load_cached(*weight, true) : dense(record(value).datum);
}

bool is_all_finite(const Tensor& tensor) {
  // On the bits, so that the loop is vectorized.
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t special = 0;
  for (const float element : tensor.values<float>())
    special |= static_cast<uint32_t>((std::bit_cast<uint32_t>(element) & kExponent) == kExponent);
  return special == 0;
}

}  // namespace mpconvert
