// Raising a model's opset. ONNX's own version converter is not used: it lacks adapters for some operators, carries
// others over although their meaning changed, and drops local functions and metadata.
#pragma once

#include <span>

#include "graph/node_rewriter.h"

namespace mpconvert {

// Rewrites a node of the opset before `version` so that it computes the same at `version`.
struct Upgrade {
  int64_t version;
  std::string_view op_types;  // separated by spaces
  void (*apply)(const NodeRewriter&);
};

// For the operators that ONNX dropped in opset 10, or never adopted in the form that ONNX Runtime has.
std::span<const Upgrade> retired_operator_upgrades();
// For Scan of opset 8, which has a batch axis.
void unbatch_scan(const NodeRewriter& rewriter);

// Whether an operator of the standard is written otherwise from this version on.
bool has_upgrade(std::string_view op_type, int64_t version);

// Applies the upgrades up to `opset`, and returns how many nodes they touched. The model's types must be inferred, and
// need inferring again. An UnsupportedError, with the model partly rewritten, if a node has no later form.
size_t upgrade_nodes(Model& model, int64_t opset);

}  // namespace mpconvert
