#include "search/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "calibration/statistics.h"
#include "core/buffer.h"
#include "core/compute_budget.h"
#include "core/log.h"
#include "graph/traits.h"
#include "kernels/error_dots.h"
#include "passes/apply_plan.h"
#include "search/local_errors.h"

namespace mpconvert {
namespace {

// A mean of a few squares is often far too low, and a solver seeks such luck out. So it is shrunk toward Σ(gᵢδᵢ)²,
// which is steady but leaves correlations out, as if that were worth this many draws.
constexpr double kPriorDraws = 8;
constexpr size_t kCacheDivisor = 2;  // the part of the cache limit that one sample's gradients may fill
constexpr size_t kMostBatches = 2;

// Probes whose errors add up before they are squared: a config's, the rounding of a site's result, or all fixed ones.
struct Account {
  std::optional<size_t> site, config;
  std::vector<size_t> probes;
};

// One converted model, in which many sites have the same config.
struct Variant {
  Assignment configs;
  Model converted;
  std::vector<Probe> probes;
  std::vector<Account> accounts;
  std::map<Branches, std::unique_ptr<LocalErrors>> compiled;

  Account& account(std::optional<size_t> site, std::optional<size_t> config) {
    const auto found = std::ranges::find_if(accounts.rbegin(), accounts.rend(), [&](const Account& each) {
      return each.site == site && each.config == config;
    });
    return found != accounts.rend() ? *found : accounts.emplace_back(site, config);
  }
  void add(Account& to, Probe probe) {
    to.probes.push_back(probes.size());
    probes.push_back(std::move(probe));
  }
};

// One account's sums over samples.
struct Sums {
  std::vector<double> projected, diagonal;  // for each pass, the mean of its draws
  double draws = 1;
  Power power;
  bool was_reached = false, is_ruinous = false;
};

// One account's error over all samples. Where a few of them dominate, the draws are worth less (Kish, 1965).
double estimate(const std::vector<std::vector<Sums>>& samples, size_t account, size_t pass) {
  double projected = 0, diagonal = 0, squares = 0;
  for (const std::vector<Sums>& sample : samples) {
    projected += sample[account].projected[pass];
    diagonal += sample[account].diagonal[pass];
    squares += std::pow(sample[account].diagonal[pass], 2) / sample[account].draws;
  }
  const double worth = squares > 0 ? diagonal * diagonal / squares : 1;
  return ((worth * projected) + (kPriorDraws * diagonal)) / (worth + kPriorDraws);
}

// The outermost Loop or Scan that holds the node, or the node itself. Gradients end at a loop's outputs.
const Node* anchor_of(const Node* node) {
  const Node* anchor = node;
  while ((node = node->graph().parent())) {
    if (!node->is("If")) anchor = node;
  }
  return anchor;
}

bool is_float_tensor(const Value* value) {
  return value && value->type.kind == ValueType::Kind::tensor && is_float(value->dtype());
}

// The others follow from these: a float result only drops the rounding, and the last config has no error.
bool needs_variant(const Site& site, size_t config) {
  return config != site.exact() && !site.configs[config].float_output;
}

class Meter {
 public:
  Meter(const SearchInput& input, const Sites& sites) : input_(input), sites_(sites) {
    add_site_probes();
    for (auto& [key, variant] : variants_)
      variant.converted = apply_plan(input.prepared, sites.plan(variant.configs), input.context.settings).model;
    if (const auto first = variants_.find({}); first != variants_.end()) add_other_probes(first->second);
    for (const auto& [key, variant] : variants_) {
      for (const Probe& probe : variant.probes) cuts_.insert(probe.value);
    }
    // A flipped decision would be charged to the sites behind it.
    for (const Node* node : input.prepared.graph->all_nodes()) {
      for (const Value* output :
           is_decision(*node) && anchor_of(node) == node ? node->outputs() : std::vector<Value*>{}) {
        if (output && !is_float(output->dtype())) decisions_.insert(*cuts_.insert(output->name).first);
      }
    }
  }

  Sensitivities measure(const Dataset& dataset, const Projections& projections, const std::vector<size_t>& samples,
                        size_t draws) {
    const KeepSpareBuffers keep;
    const RunSettings settings = strict(input_.context.run);
    const Gradients gradients(
        input_.prepared, projections.roots(), [&](const Value& value) { return cuts_.contains(value.name); }, settings);
    const Interpreter decider(input_.prepared, settings,
                              [&](const Value& value) { return decisions_.contains(value.name); });
    std::vector<std::vector<Sums>> sums(samples.size());
    Progress progress("measuring", std::ssize(samples));
    decider.for_each_sample(samples.size(), [&](size_t at) {
      if (at > 0 && ComputeBudget::is_out_of_time()) return;
      const Feed feed = dataset.load(samples[at]);
      const Gradients::Pass pass = gradients.forward(feed, samples[at]);
      ValueRecorder exact;
      exact.values = pass.values();
      if (!decisions_.empty()) decider.run(feed, &exact, samples[at]);
      sums[at] = measure_sample({feed, exact.values, pass, samples[at]}, projections, draws);
      progress.advance();
    });
    std::erase_if(sums, [](const std::vector<Sums>& each) { return each.empty(); });
    return pool(sums, projections);
  }

 private:
  struct Sample {
    const Feed &feed, &exact;
    const Gradients::Pass& pass;
    size_t index;
  };

  // Sites in one loop share its outputs, so they take turns, while the others stay exact.
  void add_site_probes() {
    std::map<const Node*, size_t> turns;
    for (size_t index = 0; index < sites_.all().size(); ++index) {
      const Site& site = sites_.all()[index];
      std::vector<const Node*> anchors;
      size_t turn = 0;
      for (const Node* node : site.nodes) {
        if (const Node* anchor = anchor_of(node); anchors.empty() || anchors.back() != anchor)
          anchors.push_back(anchor);
        turn = std::max(turn, turns[anchors.back()]);
      }
      for (const Node* anchor : anchors) turns[anchor] = turn + 1;
      const auto is_outside = [&](const Use& use) {
        return use.node != anchor_of(use.node) || sites_.site_of(use.node) != index || is_decision(*use.node);
      };
      std::vector<std::string> ends;
      for (const Node* anchor : anchors) {
        for (const Value* output : anchor->outputs()) {
          if (is_float_tensor(output) && (output->is_output() || std::ranges::any_of(output->uses(), is_outside)))
            ends.push_back(output->name);
        }
      }
      for (size_t config = 0; config < site.configs.size(); ++config) {
        if (!needs_variant(site, config)) continue;
        Variant& variant = variants_[{turn, site.configs[config]}];
        if (variant.configs.empty()) variant.configs = sites_.exact();
        variant.configs[index] = config;
        Account& account = variant.accounts.emplace_back(index, config);
        for (const std::string& name : ends) variant.add(account, {name});
      }
    }
  }

  // Nodes of no site err too: pinned ones, and cheap ones that read a convolution's rounded result.
  void add_other_probes(Variant& variant) {
    std::set<std::string> read_rounded, read_converted, rounded_again;
    for (const Node* node : variant.converted.graph->all_nodes()) {
      for (const Value* input : node->inputs()) {
        if (!input || !input->producer()) continue;
        if (input->producer()->is("DequantizeLinear")) read_rounded.insert(node->name);
        if (node->is("QuantizeLinear") && input->sole_reader()) rounded_again.insert(input->producer()->name);
        if (!input->origin.empty()) read_converted.insert(node->name);
      }
    }
    for (const Node* node : input_.prepared.graph->all_nodes()) {
      if (anchor_of(node) != node || has_trait(*node, kQuantized)) continue;
      const auto entry = sites_.first().nodes.find(node->name);
      const bool is_own = sites_.site_of(node).has_value(), reads_rounded = read_rounded.contains(node->name);
      const bool is_fixed = !is_own && entry != sites_.first().nodes.end() && entry->second.pinned &&
                            entry->second.scheme.narrowest() != DType::fp32;
      for (const Value* output : node->outputs()) {
        if (!is_float_tensor(output)) continue;
        const bool is_last = output->is_output() && !node->graph().parent();
        const std::optional<size_t> source =
            is_last || reads_rounded ? sites_.nearest_convolution(*node) : std::nullopt;
        if (is_last && source) variant.add(variant.account(source, {}), {output->name, true});
        if (is_own) continue;
        // What a node only moves is rounded on the same grid again, which is charged to its reader.
        if (is_fixed || (source && reads_rounded &&
                         !(has_trait(*node, kMovesData | kClamps) && rounded_again.contains(node->name)))) {
          variant.add(variant.account(is_fixed ? std::nullopt : source, {}), {output->name});
        } else if (reads_rounded || read_converted.contains(node->name)) {
          cuts_.insert(output->name);
        }
      }
    }
  }

  // Empty if it fails, as it may where rounding leads to an impossible index.
  std::vector<Tensor> run(Variant& variant, const Sample& sample) {
    try {
      std::unique_lock lock(mutex_);
      std::unique_ptr<LocalErrors>& compiled = variant.compiled[sample.pass.branches()];
      if (!compiled) {
        compiled = std::make_unique<LocalErrors>(variant.converted, sample.pass.branches(), cuts_, sample.exact,
                                                 variant.probes, input_.context.run);
      }
      lock.unlock();
      return compiled->run(sample.feed, sample.exact, sample.index);
    } catch (const InputError& error) {
      log_detail(cat("search: some configs are not measured: ", error.what()));
      return {};
    }
  }

  // The seeds go in batches whose gradients fit in memory, and each batch runs every variant. So a large
  // sample gets fewer draws; it has the more terms for the steady estimate.
  std::vector<Sums> measure_sample(const Sample& sample, const Projections& projections, size_t draws) {
    size_t bytes = 1;
    for (const auto& [name, tensor] : sample.exact) bytes += tensor.byte_size();
    const size_t batch = std::max<size_t>(cache_limit() / kCacheDivisor / bytes, 1), passes = projections.passes();
    draws = std::clamp<size_t>(kMostBatches * batch / std::max<size_t>(passes, 1), 1, draws);
    const size_t seeds = passes * draws;
    Random random(sample.index);
    std::vector<Sums> sums;
    for (size_t first = 0; first == 0 || first < seeds; first += batch) {
      std::vector<Feed> gradients(std::min(batch, seeds - first));
      for (size_t at = 0; at < gradients.size(); ++at) {
        sample.pass.backward(projections.seeds((first + at) % passes, sample.index, sample.exact, random),
                             [&](const std::string& name, const Tensor& gradient) { gradients[at][name] = gradient; });
      }
      size_t position = 0;
      for (auto& [key, variant] : variants_) {
        const std::vector<Tensor> found = run(variant, sample);
        for (const Account& account : variant.accounts) {
          if (first == 0)
            sums.push_back({std::vector<double>(passes), std::vector<double>(passes), static_cast<double>(draws)});
          Sums& own = sums[position++];
          std::vector<Dot> dots(gradients.size());
          for (const size_t probe : found.empty() ? std::vector<size_t>{} : account.probes)
            compare(variant.probes[probe].value, found[probe], sample, gradients, own, dots);
          for (size_t at = 0; at < dots.size(); ++at) {
            own.projected[(first + at) % passes] += dots[at].sum * dots[at].sum / own.draws;
            own.diagonal[(first + at) % passes] += dots[at].squares / own.draws;
          }
        }
      }
    }
    return sums;
  }

  static void compare(const std::string& name, const Tensor& found, const Sample& sample,
                      const std::vector<Feed>& gradients, Sums& sums, std::vector<Dot>& dots) {
    if (!found.defined() || found.size() != sample.exact.at(name).size()) return;
    const Tensor& exact = sample.exact.at(name);
    const ErrorSums errors = sum_errors(exact.data<float>(), found.data<float>(), exact.size());
    sums.power.add(errors.power);
    sums.was_reached = true;
    sums.is_ruinous |= errors.non_finite + errors.lost_masks > 0;
    std::vector<const float*> each;
    for (const Feed& pass : gradients) each.push_back(pass.contains(name) ? pass.at(name).data<float>() : nullptr);
    // A softened mask is no error.
    if (!each.empty()) add_dots(exact, found, each, -kMaskMagnitude, dots);
  }

  // A 16-bit decision rounds its own input, behind the value where gradients start. This is that noise over the signal.
  double input_rounding(const Site& site, const Config& config) const {
    double noise = 0;
    for (const Node* node : site.nodes) {
      const DType type = sites_.entry(*node, config).scheme.compute;
      if (is_decision(*node) && is_half(type)) noise += std::pow(4, 1 - info(type).precision_bits) / 24;
    }
    return noise;
  }

  Sensitivities pool(const std::vector<std::vector<Sums>>& samples, const Projections& projections) const {
    const size_t passes = projections.passes();
    const Sensitivity none{std::vector<double>(passes)};
    Sensitivities result{.fixed = none};
    for (const Site& site : sites_.all())
      result.sites.emplace_back(site.configs.size(), none).back().relative_noise = 0;
    std::vector<Sensitivity> roundings(sites_.all().size(), none);
    size_t position = 0;
    for (const auto& [key, variant] : variants_) {
      for (const Account& account : variant.accounts) {
        Sensitivity& own = !account.site    ? result.fixed
                           : account.config ? result.sites[*account.site][*account.config]
                                            : roundings[*account.site];
        for (size_t pass = 0; pass < passes; ++pass) own.errors[pass] = estimate(samples, position, pass);
        Power power;
        for (const std::vector<Sums>& sample : samples) {
          const Sums& sums = sample[position];
          power.add(sums.power);
          own.is_ruinous |= sums.is_ruinous;
          if (sums.was_reached)
            own.relative_noise = own.is_ruinous ? 1 : std::min(std::pow(10, -power.sqnr_db() / 10), 1.0);
        }
        ++position;
      }
    }
    for (size_t index = 0; index < sites_.all().size(); ++index) {
      const Site& site = sites_.all()[index];
      // Backward, as a config with a float result comes after the one without.
      for (size_t at = site.exact(); at-- > 0;) {
        const Config& config = site.configs[at];
        if (projections.has_decisions())
          result.sites[index][at].errors.back() += static_cast<double>(samples.size()) * input_rounding(site, config);
        if (config.float_output) result.sites[index][at] = result.sites[index][*site.find({0, false, config.method})];
        if (config.level == 0 && !config.float_output && config.method != CalibrationMethod::none)
          result.sites[index][at].add(roundings[index]);
      }
    }
    return result;
  }

  const SearchInput& input_;
  const Sites& sites_;
  std::map<std::pair<size_t, Config>, Variant> variants_;  // by turn
  std::set<std::string> cuts_, decisions_;
  std::mutex mutex_;
};

}  // namespace

void Sensitivity::add(const Sensitivity& other) {
  for (size_t pass = 0; pass < errors.size(); ++pass) errors[pass] += other.errors[pass];
  if (relative_noise) *relative_noise += other.relative_noise.value_or(0);
}

size_t runs_per_sample(const Sites& sites, size_t backward_passes) {
  std::set<Config> kinds;
  for (const Site& site : sites.all()) {
    for (size_t config = 0; config < site.configs.size(); ++config) {
      if (needs_variant(site, config)) kinds.insert(site.configs[config]);
    }
  }
  return 1 + backward_passes + kinds.size();
}

Sensitivities find_sensitivities(const SearchInput& input, const Sites& sites, const Checker& checker,
                                 const Projections& projections, const std::vector<size_t>& samples, size_t draws) {
  return Meter(input, sites).measure(*checker.reference().samples(), projections, samples, draws);
}

}  // namespace mpconvert
