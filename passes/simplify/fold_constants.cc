// Before:  t = Transpose(W)   y = MatMul(x, t)        After:  y = MatMul(x, t), with t a constant
//
// A node folds if its inputs are constants, or it reads only dimensions that are known, and if its results take no
// more room than what it frees. Results of large weights are deferred. DequantizeLinear and Casts to or from 16-bit
// floats stay: they say how a weight is stored. QuantizeLinear folds, so that weights from quantization-aware training
// become their codes.
#include <algorithm>
#include <unordered_map>

#include "core/cast.h"
#include "core/error.h"
#include "kernels/operators.h"
#include "passes/simplify/rewrites.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

// About what a node and its small inputs take in the file, so a result this small never grows it.
constexpr size_t kNodeBytes = 64;
// Constants up to this size are read at once.
constexpr size_t kSmallBytes = 1 << 16;

using Results = std::vector<Weight>;

// The part of its input's shape that a Shape node gives; absent if the rank is unknown.
std::optional<std::vector<Dim>> dims_read(const Node& shape) {
  const auto& dims = shape.input(0)->type.shape;
  if (!dims) return std::nullopt;
  const auto rank = static_cast<int64_t>(dims->size());
  const auto clamp = [rank](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = clamp(shape.integer("start", 0)), end = std::max(start, clamp(shape.integer("end", rank)));
  return std::vector(dims->begin() + start, dims->begin() + end);
}

// Shape(x), Size(x) or Gather(Shape(x), indices), if the dimensions in question are known.
std::optional<Tensor> known_dimensions(const Node& node) {
  if (node.is("Size")) {
    const auto shape = node.input(0)->type.static_shape();
    return shape ? std::optional(Tensor::scalar(element_count(*shape))) : std::nullopt;
  }
  const Weight* indices = node.is("Gather") ? node.constant_input(1) : nullptr;
  const Node* shape = indices && indices->byte_size() <= kNodeBytes ? node.input(0)->producer() : &node;
  const auto dims = shape && shape->is("Shape") ? dims_read(*shape) : std::nullopt;
  if (!dims) return std::nullopt;
  const auto rank = static_cast<int64_t>(dims->size());
  std::vector<int64_t> sizes;
  if (indices) {
    for (const int64_t index : to_integers(indices->load())) {
      sizes.push_back(index < -rank || index >= rank ? -1 : (*dims)[(index + rank) % rank].size);
    }
  } else {
    for (const Dim& dim : *dims) sizes.push_back(dim.size);
  }
  if (std::any_of(sizes.begin(), sizes.end(), [](int64_t size) { return size < 0; })) return std::nullopt;
  return Tensor::from(indices ? indices->shape() : Shape{rank}, sizes);
}

bool is_foldable(const Node& node) {
  if ((!node.domain.empty() && node.op_type != "QuantizeLinear") || !find_operator(node.domain, node.op_type) ||
      has_trait(node, kRandom))
    return false;
  if (node.is_any({"DequantizeLinear", "DynamicQuantizeLinear", "Dropout"})) return false;
  const auto is_constant = [](const Value* input) {
    return !input || (input->constant && !input->is_input() && input->dtype() != DType::string);
  };
  const auto is_inner = [](const Value* output) { return output && !output->is_output(); };
  if (node.outputs().empty() || !std::all_of(node.inputs().begin(), node.inputs().end(), is_constant) ||
      !std::all_of(node.outputs().begin(), node.outputs().end(), is_inner) || !node.subgraphs().empty()) {
    return false;
  }
  return !node.is_any({"Cast", "CastLike"}) || !(is_half(node.input(0)->dtype()) || is_half(node.output()->dtype()));
}

// The size of the node's results by their types; absent if it is not known.
std::optional<double> result_bytes(const Node& node) {
  double total = 0;
  for (const Value* output : node.outputs()) {
    const auto shape = output->type.static_shape();
    if (!shape || output->type.kind != ValueType::Kind::tensor || output->dtype() == DType::undefined) {
      return std::nullopt;
    }
    double bytes = info(output->dtype()).bits / 8.0;
    for (const int64_t size : *shape) bytes *= static_cast<double>(size);
    total += bytes;
  }
  return total;
}

// Whether a node with small inputs and results of unknown size can be run without asking for much memory.
bool is_safe_to_try(const Node& node) {
  double elements = 1;
  if (node.is_any({"ConstantOfShape", "Expand", "Tile"})) {
    for (const int64_t size : to_integers(node.inputs().back()->constant->load())) elements *= size;
  } else if (node.is_any({"Pad", "Resize", "Upsample"}) || !has_trait(node, kMovesData | kElementwise | kSums)) {
    return node.is("Cast");
  }
  for (const Value* input : node.inputs()) elements *= input ? std::max<int64_t>(input->constant->size(), 1) : 1;
  return node.is("Concat") || elements <= 1 << 20;
}

std::optional<Results> evaluate_now(const Node& node, int64_t opset) {
  Results results;
  try {
    for (const Datum& datum : evaluate_constant_node(node, opset)) {
      if (!datum.tensor.defined()) return std::nullopt;
      results.emplace_back(datum.tensor);
    }
  } catch (const InputError&) {
    // The node stays. If it is ever reached, the run reports it.
    return std::nullopt;
  }
  return results;
}

// The results outlive the graph, so they keep a model of their own: the node and its constants.
std::optional<Results> evaluate_later(const Node& node, const Model& model) {
  if (!has_trait(node, kMovesData | kElementwise | kSums) && !node.is("Cast")) return std::nullopt;
  const auto recipe = std::make_shared<Model>();
  recipe->opsets = model.opsets;
  Node* copy = recipe->graph->add_node(nullptr, node.op_type, node.name, {});
  copy->attributes = node.attributes;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (const Value* input = node.input(i)) copy->set_input(i, recipe->graph->add_constant("in", *input->constant));
  }
  Results results;
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    const Value& output = *node.output(i);
    copy->set_output(i, recipe->graph->add_value(output.name, output.type));
    recipe->graph->set_output(i, copy->output(i));
    results.push_back(Weight::deferred(output.dtype(), *output.type.static_shape(), [recipe, copy, i] {
      return evaluate_constant_node(*copy, recipe->opset())[i].tensor;
    }));
  }
  return find_unsupported(*recipe).empty() ? std::optional(results) : std::nullopt;
}

class Folder {
 public:
  explicit Folder(const Model& model) : model_(model) {}

  std::optional<Results> fold(const Node& node) {
    if (node.is_any({"Shape", "Size", "Gather"}) && node.input(0) && node.output() && !node.output()->is_output()) {
      if (const auto dimensions = known_dimensions(node)) return Results{*dimensions};
    }
    if (!is_foldable(node)) return std::nullopt;
    double read = 0, room = kNodeBytes;
    for (const Value* input : node.inputs()) {
      if (!input) continue;
      const auto bytes = static_cast<double>(input->constant->byte_size());
      read += bytes;
      if (input->sole_reader() == &node || is_split_among_readers(*input)) room += bytes;
    }
    const auto expected = result_bytes(node);
    if (expected > room) return std::nullopt;
    if (read > kSmallBytes) return expected ? evaluate_later(node, model_) : std::nullopt;
    if (!expected && !is_safe_to_try(node)) return std::nullopt;

    const auto results = evaluate_now(node, model_.opset());
    if (!results || results->size() < node.outputs().size()) return std::nullopt;
    for (size_t i = 0; i < node.outputs().size(); ++i) room -= static_cast<double>((*results)[i].byte_size());
    return room >= 0 ? results : std::nullopt;
  }

 private:
  // Whether all its readers fold into no more than it takes, as when Slices cut it into parts.
  bool is_split_among_readers(const Value& constant) {
    const auto [entry, is_new] = split_.emplace(&constant, false);
    if (!is_new || constant.is_output() || constant.constant->byte_size() <= kNodeBytes) return entry->second;
    double total = 0;
    for (const Use& use : constant.uses()) {
      const auto bytes = is_foldable(*use.node) ? result_bytes(*use.node) : std::nullopt;
      if (!bytes) return false;
      total += *bytes;
    }
    return entry->second = total <= static_cast<double>(constant.constant->byte_size());
  }

  const Model& model_;
  std::unordered_map<const Value*, bool> split_;
};

}  // namespace

size_t fold_constants(Model& model) {
  Folder folder(model);
  size_t count = 0;
  for (Node* node : model.graph->all_nodes()) {
    const auto results = folder.fold(*node);
    if (!results) continue;
    const std::vector<Value*> outputs = node->outputs();
    node->graph().erase(node);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i]->set_constant((*results)[i]);
    ++count;
  }
  return count;
}

}  // namespace mpconvert
