#include "passes/overrides.h"

#include <algorithm>

#include "core/error.h"

namespace mpconvert {
namespace {

struct Override {
  std::string_view flag, pattern;

  bool is_by_type() const { return flag == "--keep-fp32-op"; }
  bool matches(const Node* node) const { return matches_glob(pattern, is_by_type() ? node->op_type : node->name); }
};

// The weakest first.
std::vector<Override> list_overrides(const Overrides& overrides) {
  std::vector<Override> list;
  for (const std::string& pattern : overrides.force) list.push_back({"--force", pattern});
  for (const std::string& pattern : overrides.keep_fp32) list.push_back({"--keep-fp32", pattern});
  for (const std::string& pattern : overrides.keep_fp32_ops) list.push_back({"--keep-fp32-op", pattern});
  const auto strength = [](const Override& entry) {
    return entry.pattern == "*" ? 0 : entry.is_by_type() ? 1 : 1 + entry.pattern.size();
  };
  std::stable_sort(list.begin(), list.end(),
                   [&](const Override& a, const Override& b) { return strength(a) < strength(b); });
  return list;
}

}  // namespace

void check_overrides(const Model& original, const Model& prepared, const Overrides& overrides,
                     std::vector<std::string>& notes) {
  for (const Override& entry : list_overrides(overrides)) {
    const auto matches_any = [&](const Model& model) {
      const std::vector<Node*> nodes = model.graph->all_nodes();
      return std::any_of(nodes.begin(), nodes.end(), [&](const Node* node) { return entry.matches(node); });
    };
    if (matches_any(prepared)) continue;
    if (!matches_any(original)) {
      throw InputError(
          entry.flag, ' ', quote(entry.pattern), " matches no node; ",
          entry.is_by_type() ? "mpconvert inspect lists the operators" : "a conversion's report lists the names");
    }
    notes.push_back(cat(entry.flag, ' ', quote(entry.pattern),
                        " matches only nodes that were folded away; --opt-level O0 keeps them"));
  }
}

void apply_overrides(const Model& prepared, const PassSettings& settings, Plan& plan) {
  const std::vector<Override> overrides = list_overrides(settings.overrides);
  for (const Node* node : prepared.graph->all_nodes()) {
    const auto winner =
        std::find_if(overrides.rbegin(), overrides.rend(), [&](const Override& entry) { return entry.matches(node); });
    if (winner == overrides.rend() || !plan.nodes.contains(node->name) || plan.nodes[node->name].pinned) continue;
    NodePlan& entry = plan.nodes[node->name];
    entry.pinned = true;
    entry.reason = cat(winner->flag, ' ', winner->pattern);
    if (winner->flag != "--force") {
      entry.scheme = {.weights = DType::fp32, .compute = DType::fp32};
    } else if (const Scheme wanted = requested_scheme(settings); wanted.is_quantized()) {
      entry.scheme.activations = wanted.activations;
    } else {
      entry.scheme.compute = wanted.compute;
    }
  }
}

}  // namespace mpconvert
