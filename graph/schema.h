// What ONNX's schemas say about an operator.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace mpconvert {

struct Formal {
  std::string name;
  std::string type_parameter;  // such as T; formals that share one must have the same type
  uint64_t dtypes = 0;         // a bit for each allowed element type, in a tensor, sequence or optional

  bool allows(DType dtype) const { return dtypes >> static_cast<int>(dtype) & 1; }
};

struct Signature {
  int64_t since_version = 0;
  std::vector<Formal> inputs, outputs;

  // A variadic last formal stands for all later positions.
  const Formal& input(size_t index) const { return inputs.at(index < inputs.size() ? index : inputs.size() - 1); }
  const Formal& output(size_t index) const { return outputs.at(index < outputs.size() ? index : outputs.size() - 1); }
};

// Null if ONNX defines no such operator at that opset.
const Signature* find_signature(const std::string& domain, const std::string& op_type, int64_t opset);

inline constexpr int64_t kOldestOpset = 7;
int64_t newest_opset();
std::string onnx_library_version();

}  // namespace mpconvert
