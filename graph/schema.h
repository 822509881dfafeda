// What the schemas of ONNX and ONNX Runtime say about an operator.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"

namespace mpconvert {

struct Formal {
  std::string name;
  std::string type_parameter;  // such as T; formals that share one must have the same type
  uint64_t dtypes = 0;         // a bit for each allowed element type, in a tensor, sequence or optional

  bool allows(DType dtype) const { return dtypes >> static_cast<int>(dtype) & 1; }
};

struct OperatorSignature {
  int64_t since_version = 0;
  std::vector<Formal> inputs, outputs;
  bool is_standard = true;  // false for ONNX Runtime's own operators, also those in the standard domain
  std::vector<std::string> attributes;

  // A variadic last formal stands for all later positions.
  const Formal& input(size_t index) const { return inputs.at(index < inputs.size() ? index : inputs.size() - 1); }
  const Formal& output(size_t index) const { return outputs.at(index < outputs.size() ? index : outputs.size() - 1); }
};

inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

// Null if no such operator is known at that opset.
const OperatorSignature* find_signature(const std::string& domain, const std::string& op_type, int64_t opset);

// The opsets that load. Opset 6 is raised to 7 at once; 28 is the newest that ONNX Runtime 1.32 runs.
inline constexpr int64_t kOldestOpset = 6, kOldestRunOpset = 7, kNewestOpset = 28;
// The newest that the ONNX library defines, and so the highest to raise a model to.
int64_t newest_opset();

}  // namespace mpconvert
