#include "runtime/constants.h"

#include <bit>
#include <numeric>

#include "core/hash.h"
#include "runtime/execution.h"

namespace mpconvert {
namespace {

// A recipe is computed by recursion, and its parts again for each reader.
constexpr int kLargestRecipe = 16;

// Passes make their scalars anew for each graph, so those are known by their contents.
uint64_t identity_of(const Weight& weight, bool is_stored) {
  if (!is_stored || weight.byte_size() > 64 || !weight.loads_in_parts()) return weight.id();
  const Tensor tensor = weight.load();
  return mix(mix(0, cat(tensor)), {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
}

// Absent for the kinds of attribute that are not worth a hash.
std::optional<uint64_t> hash_of(const Attribute& attribute) {
  if (const auto* integer = std::get_if<int64_t>(&attribute)) return *integer;
  if (const auto* real = std::get_if<float>(&attribute)) return std::bit_cast<uint32_t>(*real);
  if (const auto* text = std::get_if<std::string>(&attribute)) return mix(0, *text);
  if (const auto* integers = std::get_if<Shape>(&attribute)) return mix(0, cat(*integers));
  if (const auto* reals = std::get_if<std::vector<float>>(&attribute)) {
    return mix(0, {reinterpret_cast<const char*>(reals->data()), reals->size() * sizeof(float)});
  }
  if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute)) {
    return std::accumulate(texts->begin(), texts->end(), uint64_t{0},
                           [](uint64_t id, const std::string& text) { return mix(id, text); });
  }
  if (const auto* weight = std::get_if<Weight>(&attribute)) return identity_of(*weight, true);
  return std::nullopt;
}

}  // namespace

std::optional<uint64_t> mix_attributes(uint64_t id, const Node& node) {
  for (const auto& [name, attribute] : node.attributes) {
    const std::optional<uint64_t> hash = hash_of(attribute);
    if (!hash) return {};
    id = mix(mix(id, name), *hash);
  }
  return id;
}

std::optional<Weight> deferred_result(const Step& step, int64_t opset) {
  if (!step.kernel || step.traits & (kRandom | kLinearLayer) || step.context.accumulator != DType::undefined) return {};
  if (step.outputs.size() != 1 || step.inputs.empty() || !step.inputs[0]) return {};
  int recipe_size = 1;
  for (const Slot* input : step.inputs) {
    if (input && !input->constant) return {};
    recipe_size += input ? input->recipe_size : 0;
  }
  const Node& node = *step.node;
  const ValueType& type = node.output()->type;
  const std::optional<Shape> shape = type.static_shape();
  if (recipe_size > kLargestRecipe || type.kind != ValueType::Kind::tensor || type.dtype == DType::undefined) return {};
  step.outputs[0]->recipe_size = recipe_size;

  // These two keep the ability to load in parts.
  const Weight& first = *step.inputs[0]->constant;
  if (node.is("Identity")) return first;
  if (node.is("Cast") && is_compute_float(first.dtype()) && is_compute_float(type.dtype))
    return first.converted(type.dtype);
  if (!shape) return {};

  uint64_t id =
      mix(mix(mix(opset, node.domain), node.op_type), 2 * static_cast<uint64_t>(type.dtype) + step.context.reference);
  for (const Slot* input : step.inputs)
    id = mix(id, input ? identity_of(*input->constant, input->recipe_size == 0) : 0);
  const std::optional<uint64_t> whole_id = mix_attributes(id, node);
  if (!whole_id) return {};
  const auto produce = [&step, dtype = type.dtype, shape = *shape] {
    const Tensor tensor = run_on_constants(step)[0].tensor;
    if (tensor.dtype() != dtype || tensor.shape() != shape) {
      throw InputError(*step.node, " gives ", tensor, ", but the model declares ", dtype, shape);
    }
    return tensor;
  };
  return Weight::deferred(type.dtype, *shape, produce, *whole_id);
}

}  // namespace mpconvert
