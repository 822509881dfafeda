// Before:  y = Conv(x, v / ReduceL2(v) · g)        After:  y = Conv(x, W), with W a constant
//
// Constant folding goes node by node, and leaves what would grow the file. A weight that is to be quantized pays for
// its whole recipe: weight normalization, a pruning mask, a low-rank update.
#include <utility>

#include "graph/traits.h"
#include "passes/simplify/rewrites.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

constexpr size_t kMostRecipeNodes = 32;

// A model with no inputs, whose output is the weight.
class Recipe {
 public:
  explicit Recipe(const Model& source) { model->opsets = source.opsets; }

  // Null unless it follows from constants alone. Codes among them mean that it is quantized already.
  Value* add(const Value& value) {
    if (const auto known = copies_.find(&value); known != copies_.end()) return known->second;
    Graph& graph = *model->graph;
    if (value.constant && !value.is_input()) {
      if (info(value.dtype()).bits <= 8 && value.dtype() != DType::boolean) return nullptr;
      stored_bytes += value.constant->byte_size();
      return copies_[&value] = graph.add_constant(value.name, *value.constant);
    }
    const Node* node = value.producer();
    if (!node || !node->domain.empty() || has_trait(*node, kRandom | kQuantized | kControlFlow) ||
        ++size_ > kMostRecipeNodes) {
      return nullptr;
    }
    std::vector<Value*> inputs;
    for (const Value* input : node->inputs()) {
      inputs.push_back(input ? add(*input) : nullptr);
      if (input && !inputs.back()) return nullptr;
    }
    Node* copy = graph.add_node(nullptr, node->op_type, node->name, inputs);
    copy->attributes = node->attributes;
    for (size_t i = 0; i < node->outputs().size(); ++i) {
      if (const Value* output = node->output(i))
        copy->set_output(i, copies_[output] = graph.add_value(output->name, output->type));
    }
    return copies_.at(&value);
  }

  const std::shared_ptr<Model> model = std::make_shared<Model>();
  size_t stored_bytes = 0;

 private:
  std::map<const Value*, Value*> copies_;
  size_t size_ = 0;
};

bool compute(Value& weight, const Model& model) {
  Node* producer = weight.producer();
  const std::optional<Shape> shape = weight.type.static_shape();
  if (!producer || producer->outputs().size() > 1 || weight.is_output() || !shape || shape->size() < 2 ||
      !is_compute_float(weight.dtype()))
    return false;
  // The quantizer sees through Casts and a Transpose, and stores a tied table once.
  const Node* source = producer_through(&weight, kCasts);
  if (!source || (source->is("Transpose") && !producer_through(source->input(0), kCasts))) return false;
  Recipe recipe(model);
  Value* result = recipe.add(weight);
  // At a byte for each element, it must be no larger than its sources.
  if (!result || std::cmp_greater(element_count(*shape), recipe.stored_bytes)) return false;
  recipe.model->graph->set_output(0, result);
  if (!find_unsupported(*recipe.model).empty()) return false;
  const auto run = [graph = recipe.model] { return Interpreter(*graph).run({})[0].tensor; };
  producer->graph().erase(producer);
  weight.set_constant(Weight::deferred(weight.dtype(), *shape, run));
  return true;
}

}  // namespace

size_t compute_weights(Model& model, const NodeFilter& is_wanted) {
  size_t count = 0;
  for (const Node* node : model.graph->all_nodes()) {
    if (node->is_erased() || !has_trait(*node, kConvolution | kMatMulOrGemm | kRecurrent | kLookup) ||
        !is_wanted(*node))
      continue;
    for (size_t input = 0; input < (has_trait(*node, kRecurrent) ? 3 : 2); ++input) {
      count += node->input(input) && compute(*node->input(input), model);
    }
  }
  return count;
}

}  // namespace mpconvert
