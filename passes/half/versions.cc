#include "passes/half/versions.h"

#include <cmath>

#include "core/cast.h"
#include "core/text.h"
#include "graph/edit.h"
#include "passes/half/magnitudes.h"
#include "passes/half/masks.h"

namespace mpconvert {
namespace {

// fp16 holds 2 to this power, and its inverse, as normal numbers.
constexpr int kLargestHalfStep = 14;
// A second copy of a constant with this many bytes takes more room than a node that derives it.
constexpr size_t kWorthANode = 1024;

// The node of the value's own graph that is, or holds, the reader.
Node* position_for(const Value& value, Node* reader) {
  while (reader && &reader->graph() != &value.graph()) reader = reader->graph().parent();
  return reader;
}

Value* derive(Value* source, Node* position, const std::string& op_type, std::string_view suffix,
              std::vector<Value*> operands = {}) {
  operands.insert(operands.begin(), source);
  Value* result =
      source->graph().emit(position, op_type, cat(source->origin_name(), '/', suffix), operands, source->type);
  result->origin = source->origin_name();
  result->scale = source->scale;
  return result;
}

Value* emit_rescale(Value* value, int exponent, Node* reader) {
  const Tensor factor = cast(Tensor::scalar(std::ldexp(1.0F, exponent - held_exponent(*value))), value->dtype());
  Value* constant = value->graph().add_constant(cat(value->origin_name(), "/factor"), factor);
  Value* result = derive(value, position_for(*value, reader), "Mul", exponent ? "scaled" : "unscaled", {constant});
  result->scale = std::ldexp(1.0F, exponent);
  return result;
}

}  // namespace

int held_exponent(const Value& value) { return std::ilogb(value.scale); }

Value* emit_clamp(Value* value, float limit, Node* position, int64_t opset) {
  if (opset < 11) {
    Value* clamped = derive(value, position, "Clip", "clamped");
    clamped->producer()->attributes = {{"min", -limit}, {"max", limit}};
    return clamped;
  }
  const auto bound = [&](float number) { return value->graph().add_constant("clamp_bound", Tensor::scalar(number)); };
  return derive(value, position, "Clip", "clamped", {bound(-limit), bound(limit)});
}

Value* Versions::get(Value* value, DType dtype, int exponent, Node* reader, DType storage) {
  if (!value->constant || !is_compute_float(storage)) storage = dtype;
  if (value->dtype() == dtype && storage == dtype && held_exponent(*value) == exponent) return value;
  const Key key{dtype, exponent, storage};
  if (const auto found = made_[value].find(key); found != made_[value].end()) return found->second;
  Value* result = value->constant ? convert_constant(value, dtype, exponent, reader, storage)
                                  : convert_activation(value, dtype, exponent, reader);
  return made_[value][key] = result;
}

Value* Versions::emit_cast(Value* value, DType dtype, Node* reader) {
  Value* result = derive(value, position_for(*value, reader), "Cast", info(dtype).name);
  result->producer()->attributes.emplace("to", static_cast<int64_t>(dtype));
  result->type.dtype = dtype;
  return result;
}

// Factors are applied in fp32, where they can neither overflow nor round, unless both sides are 16-bit.
Value* Versions::convert_activation(Value* value, DType dtype, int exponent, Node* reader) {
  const int change = exponent - held_exponent(*value);
  const Node* producer = value->producer();
  if (producer && producer->is("Cast") && value->dtype() == DType::fp32 && producer->input(0)->dtype() == dtype &&
      is_half(dtype) && change == 0) {
    return producer->input(0);
  }
  if (value->dtype() == dtype && (dtype == DType::fp32 || std::abs(change) <= kLargestHalfStep))
    return emit_rescale(value, exponent, reader);
  if (value->dtype() != DType::fp32) {
    if (change == 0) return emit_cast(value, dtype, reader);
    return get(get(value, DType::fp32, held_exponent(*value), reader), dtype, exponent, reader);
  }
  if (settings_.clip_threshold) {
    const auto limit = static_cast<float>(*settings_.clip_threshold) * value->scale;
    value = emit_clamp(value, limit, position_for(*value, reader), rewritten_.model.opset());
  }
  return emit_cast(change == 0 ? value : emit_rescale(value, exponent, reader), dtype, reader);
}

Value* Versions::convert_constant(Value* value, DType dtype, int exponent, Node* reader, DType storage) {
  if (storage != dtype) return emit_cast(get(value, storage, exponent, reader), dtype, reader);
  Weight weight = *value->constant;
  if (const auto limit = settings_.clip_threshold;
      limit && is_half(dtype) && measure_magnitudes(weight).largest > *limit) {
    weight = saturated(weight, static_cast<float>(*limit));
    rewritten_.notes.push_back(cat("constant ", quote(value->name), " is clamped to ±", *limit));
  }
  const float factor = std::ldexp(1.0F, exponent);
  Value* copy = value->graph().add_constant(cat(value->name, '/', dtype), weight.converted(dtype, factor));
  copy->origin = value->origin_name();
  copy->scale = factor;
  stored_.emplace_back(value, copy);
  return copy;
}

// A tied table may be read at several scales. The copy with the largest has the most bits, and gives the others.
void Versions::share_scaled_copies() {
  std::map<std::pair<const Value*, DType>, Value*> largest;
  for (const auto& [original, copy] : stored_) {
    Value*& best = largest[{original, copy->dtype()}];
    if (!best || copy->scale > best->scale) best = copy;
  }
  for (const auto& [original, copy] : stored_) {
    Value* source = largest[{original, copy->dtype()}];
    const bool is_near = held_exponent(*source) - held_exponent(*copy) <= kLargestHalfStep;
    if (source == copy || !is_near || copy->constant->byte_size() < kWorthANode) continue;
    replace_value(copy, emit_rescale(source, held_exponent(*copy), source->graph().first_node()));
  }
}

void Versions::tidy_constants() {
  share_scaled_copies();
  for (const auto& [original, copy] : stored_) {
    if (copy->uses().empty() && !copy->is_output()) continue;
    if (original->uses().empty() && !original->is_output()) {
      if (original->name != copy->origin) continue;
      std::swap(original->name, copy->name);
      copy->extras = original->extras;
      copy->initializer_extras = original->initializer_extras;
    } else if (copy->scale == 1 && copy->constant->byte_size() >= kWorthANode && !settings_.clip_threshold &&
               is_half(copy->dtype())) {
      replace_value(copy, emit_cast(original, copy->dtype(), original->graph().first_node()));
    }
  }
}

}  // namespace mpconvert
