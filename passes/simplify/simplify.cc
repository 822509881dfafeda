#include "passes/simplify/simplify.h"

#include <array>

#include "core/text.h"
#include "graph/edit.h"
#include "graph/onnx_tools.h"
#include "passes/simplify/rewrites.h"

namespace mpconvert {
namespace {

struct Simplification {
  size_t (*rewrite)(Model&);
  std::string_view verb, noun;
  bool reveals_shapes = false;
};

size_t remove_dead(Model& model) { return remove_dead_nodes(*model.graph); }

constexpr std::array kSteps = {
    Simplification{remove_dead, "removed", "unused node"},
    Simplification{remove_no_ops, "removed", "pass-through node"},
    Simplification{fold_constants, "folded", "constant node", true},
    Simplification{inline_constant_branches, "inlined", "constant If", true},
    Simplification{fold_channel_scales, "folded", "per-channel scale or shift node"},
    Simplification{fuse_patterns, "fused", "normalization or GELU pattern"},
};

// Each round follows an inference of shapes. Real models settle in two or three; the limit keeps the time linear.
constexpr int kMostRounds = 12;

}  // namespace

void simplify(Model& model, std::vector<std::string>& notes, const NodeFilter& to_expose) {
  const size_t exposed = to_expose ? expose_linear_layers(model, to_expose) : 0;
  if (exposed > 0) infer_types(model);
  std::array<size_t, kSteps.size()> counts{};
  size_t computed = 0;
  bool changed = true;
  for (int round = 0; changed && round < kMostRounds; ++round) {
    changed = false;
    for (size_t i = 0; i < kSteps.size(); ++i) {
      const size_t count = kSteps[i].rewrite(model);
      counts[i] += count;
      changed |= count > 0;
      if (count > 0 && kSteps[i].reveals_shapes) infer_types(model);
    }
    // Last, as the cheaper folds keep weights loadable in parts.
    const size_t count = !changed && to_expose ? compute_weights(model, to_expose) : 0;
    computed += count;
    changed |= count > 0;
  }
  verify(model, "simplify");

  std::vector<std::string> parts;
  if (exposed > 0) parts.push_back(cat("wrote out the linear layers of ", counted(exposed, "Einsum or fused node")));
  for (size_t i = 0; i < kSteps.size(); ++i) {
    if (counts[i] > 0) parts.push_back(cat(kSteps[i].verb, ' ', counted(counts[i], kSteps[i].noun)));
  }
  if (computed > 0) parts.push_back(cat("computed ", counted(computed, "weight")));
  if (!parts.empty()) notes.push_back(cat("Simplified first: ", join(parts), '.'));
}

}  // namespace mpconvert
