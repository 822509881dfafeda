// The forms of a value in other types and scales, each made once, where it is first needed.
#pragma once

#include <tuple>
#include <unordered_map>

#include "passes/apply_plan.h"

namespace mpconvert {

class Versions {
 public:
  Versions(Rewritten& rewritten, const HalfSettings& settings) : rewritten_(rewritten), settings_(settings) {}

  // The value as `dtype`, times 2^exponent, ready before `reader` (null: by the end of the value's graph).
  // A constant is stored as `storage`, behind a Cast if that is not `dtype`.
  Value* get(Value* value, DType dtype, int exponent, Node* reader, DType storage = DType::undefined);

  // Gives converted constants their original names, and stores none twice.
  void tidy_constants();

 private:
  using Key = std::tuple<DType, int, DType>;

  Value* convert_activation(Value* value, DType dtype, int exponent, Node* reader);
  Value* convert_constant(Value* value, DType dtype, int exponent, Node* reader, DType storage);
  void share_scaled_copies();
  Value* emit_cast(Value* value, DType dtype, Node* reader);

  Rewritten& rewritten_;
  const HalfSettings& settings_;
  std::unordered_map<const Value*, std::map<Key, Value*>> made_;
  std::vector<std::pair<Value*, Value*>> stored_;  // each constant, with a converted copy
};

// The exponent that a value is held at.
int held_exponent(const Value& value);

// Clamps an fp32 value to ±limit, before `position`.
Value* emit_clamp(Value* value, float limit, Node* position, int64_t opset);

}  // namespace mpconvert
