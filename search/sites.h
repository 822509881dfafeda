// The places in a model that have a choice, their configs, and the plan that a config for each makes.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "calibration/work.h"
#include "passes/plan.h"
#include "solver/cost_table.h"

namespace mpconvert {

// The default leaves a site as the first plan has it.
struct Config {
  int level = 0;  // steps toward fp32: first how it computes, then how its weights are stored
  bool float_output = false;
  std::optional<CalibrationMethod> method;  // for the ranges of what it reads

  auto operator<=>(const Config&) const = default;
};

// A linear layer with its twins and the biases and activations that fuse into them, or connected cheap nodes between
// two layers.
struct Site {
  std::vector<const Node*> nodes;
  std::vector<Config> configs;  // the default is first, and exact fp32 last
  bool has_layer = false, quantized = false;
  bool only_moves_data = false;      // so that promoting it alone gains nothing
  std::vector<size_t> sources;       // the quantized sites that round what it reads
  std::vector<const Value*> ranges;  // the values that it needs quantized
  double coverage = 0;

  size_t exact() const { return configs.size() - 1; }
  std::optional<size_t> find(const Config& config) const;
};

class Sites {
 public:
  // All arguments must outlive this. With `keeps_kernels`, no config costs a convolution its fused integer kernel.
  Sites(const Model& prepared, const Plan& first, const PlanContext& context, const WorkTable& multiply_adds,
        bool keeps_kernels = false);

  // In running order.
  const std::vector<Site>& all() const { return sites_; }
  std::optional<size_t> site_of(const Node* node) const;
  // The quantized convolution whose rounded result reaches this node soonest, or is the node's own.
  std::optional<size_t> nearest_convolution(const Node& node) const;
  NodePlan entry(const Node& node, const Config& config) const;
  const Plan& first() const { return first_; }
  double fp32_bytes() const { return fp32_bytes_; }

  // What follows from the graph: coverage, added bytes, changes, and a guess at the time of lost fusions.
  CostTable costs() const;
  Assignment defaults() const { return Assignment(sites_.size()); }
  Assignment exact() const;
  // Changed nodes get a reason, which ends with their site's entry in `why`.
  Plan plan(const Assignment& configs, const std::vector<std::string>& why = {}) const;

 private:
  bool step_up(NodePlan& entry, const Node& node) const;
  bool is_covered(const Scheme& scheme) const;
  void form_sites();
  void link_quantized(Site& site) const;
  void list_configs(Site& site) const;
  void weigh(const WorkTable& multiply_adds);
  Cost cost(const Site& site, const Config& config) const;
  const ValueRange& range_by(const Value& value, CalibrationMethod method) const;
  std::vector<CalibrationMethod> other_methods(const Site& site) const;
  void edit(Plan& plan, const Site& site, const Config& config, const std::string& why) const;
  void promote_islands(Plan& plan, const Assignment& configs) const;

  const Model& prepared_;
  const Plan& first_;
  const PlanContext& context_;
  const bool keeps_kernels_;
  std::vector<Site> sites_;
  std::unordered_map<const Node*, size_t> site_of_;
  std::unordered_map<const Node*, double> coverage_;
  double fp32_bytes_ = 1, uncovered_ = 1;
  mutable std::map<std::pair<std::string, CalibrationMethod>, ValueRange> ranges_;
};

}  // namespace mpconvert
