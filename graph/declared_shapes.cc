#include "graph/declared_shapes.h"

#include <algorithm>

#include "graph/onnx_tools.h"
#include "graph/proto.h"

namespace mpconvert {
namespace {

using KnownShape = std::optional<std::vector<Dim>>;

// Leaves of `claim` what `found` bears out. Returns whether that was all of it.
bool narrow_claim(KnownShape& claim, const KnownShape& found) {
  if (!claim) return true;
  if (!found || found->size() != claim->size()) {
    claim.reset();
    return false;
  }
  bool holds = true;
  for (size_t axis = 0; axis < claim->size(); ++axis) {
    Dim& dim = (*claim)[axis];
    if (dim.size < 0 || dim.size == (*found)[axis].size) continue;
    dim = {};
    holds = false;
  }
  return holds;
}

// ONNX infers no shape for what a Loop carries. A declared one holds by induction if the first value has it, and the
// body keeps it.
struct CarriedShape {
  Value* value;
  const Value *first, *next;  // null for the count and the condition, which have one element by definition
  KnownShape claim;
};

std::vector<CarriedShape> find_carried_shapes(const Graph& graph) {
  constexpr size_t kFirstCarried = 2;
  std::vector<CarriedShape> carried;
  for (const Node* node : graph.all_nodes()) {
    const Graph* body = node->is("Loop") ? node->subgraph("body") : nullptr;
    for (size_t index = 0; body && index < std::min(body->inputs().size(), body->outputs().size() + 1); ++index) {
      Value* input = body->inputs()[index];
      if (input->constant || !input->type.shape) continue;
      if (index < kFirstCarried) {
        carried.push_back({input, nullptr, nullptr, input->type.shape});
      } else if (node->input(index)) {
        carried.push_back({input, node->input(index), body->outputs()[index - 1], input->type.shape});
        for (Dim& dim : *carried.back().claim) dim.symbol.clear();
      }
    }
  }
  return carried;
}

}  // namespace

void infer_shapes_from_inputs(Model& model) {
  // Each round that fails drops a claim. Past this many, as in a long chain of loops, all are dropped.
  constexpr int kMostRounds = 4;
  std::vector<CarriedShape> carried = find_carried_shapes(*model.graph);
  for (int round = 1;; ++round) {
    for (Value* value : model.graph->all_values()) {
      if (!value->constant && !(value->is_input() && !value->graph().parent())) value->type.shape.reset();
    }
    for (const CarriedShape& each : carried) each.value->type.shape = each.claim;
    infer_types(model);
    bool holds = true;
    for (CarriedShape& each : carried) {
      if (!each.first) continue;
      holds &= narrow_claim(each.claim, each.first->type.shape);
      holds &= narrow_claim(each.claim, each.next->type.shape);
    }
    if (holds) return;
    if (round == kMostRounds) std::erase_if(carried, [](const CarriedShape& each) { return each.first != nullptr; });
  }
}

ValueType declared_type(const Value& value) {
  ValueType type = value.type;
  const bool is_main = !value.graph().parent();
  onnx::ValueInfoProto described;
  if (value.constant || (is_main && value.is_input()) || value.extras.empty() ||
      !described.ParseFromString(value.extras))
    return type;
  KnownShape declared = read_type(described.type()).shape;
  if (!declared) return type;
  if (type.shape && !(is_main && value.is_output())) {
    if (type.shape->size() != declared->size()) return type;
    for (size_t axis = 0; axis < declared->size(); ++axis) {
      if ((*type.shape)[axis].size >= 0) (*declared)[axis] = (*type.shape)[axis];
    }
  }
  type.shape = std::move(declared);
  return type;
}

void redeclare(Value& value) {
  onnx::ValueInfoProto described;
  if (!described.ParseFromString(value.extras)) described.Clear();
  write_type(value.type, *described.mutable_type());
  value.extras = described.SerializeAsString();
}

}  // namespace mpconvert
