// Schemas that the ONNX library lacks: ONNX Runtime's own operators, and versions newer than the library. Only for
// files in graph/. They are kept out of ONNX's global registry, which a program that embeds mpconvert may use too.
#pragma once

#include <onnx/defs/schema.h>

namespace mpconvert {

// ONNX's schemas and the extra ones.
const onnx::ISchemaRegistry& all_schemas();
// Null unless an extra schema is the one that applies. It has types and inference, but no attributes.
const onnx::OpSchema* find_extra_schema(const std::string& domain, const std::string& op_type, int64_t opset);

}  // namespace mpconvert
