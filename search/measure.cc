#include "search/measure.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/compute_budget.h"
#include "core/log.h"
#include "data/domain_ends.h"
#include "graph/edit.h"
#include "search/sensitivity.h"

namespace mpconvert {
namespace {

// A mean of 32 squares of normal draws is within a quarter of its expectation two times in three; of 128, an eighth.
constexpr size_t kLeastSamples = 4, kMostSamples = 16, kLeastDraws = 4, kMostDraws = 8;
// So much of a channel's budget is spread by local noise alone. If the gradients miss its cause, corrections magnify
// this.
constexpr double kUnseen = 0.01;
// A measured error of up to this many times the gradients' estimate is within that estimate's noise. The rest is put
// down to decisions that flip.
constexpr double kEstimateSlack = 3;
constexpr double kMostGradientBytes = 1e9;  // of the values of one stretched sample
constexpr size_t kTrunk = SIZE_MAX;

// For each node of the main graph, the only output that it reaches, or kTrunk.
std::unordered_map<const Node*, size_t> find_heads(const Graph& graph) {
  std::unordered_map<const Node*, size_t> heads;
  const auto reach = [&](const Value* value, size_t head) {
    if (!value->producer()) return;
    const auto [entry, is_new] = heads.emplace(value->producer(), head);
    if (entry->second != head) entry->second = kTrunk;
  };
  for (size_t index = 0; index < graph.outputs().size(); ++index) reach(graph.outputs()[index], index);
  const std::vector<Node*> nodes = graph.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const size_t head = heads.emplace(*node, kTrunk).first->second;
    for (const Value* value : distinct_arguments(**node)) reach(value, head);
  }
  return heads;
}

size_t head_of(const Site& site, const std::unordered_map<const Node*, size_t>& heads) {
  std::set<size_t> reached;
  for (const Node* node : site.nodes) {
    while (node->graph().parent()) node = node->graph().parent();
    reached.insert(heads.at(node));
  }
  return reached.size() == 1 ? *reached.begin() : kTrunk;
}

// Half are the noisiest on the worst outputs, and half are spread evenly over the others. Positions in `errors`.
std::vector<size_t> telling_samples(const std::vector<SampleErrors>& errors, const Channels& channels,
                                    const PerChannel& ratios, size_t count) {
  std::vector<double> weights(errors.front().size());
  for (size_t channel = 0; channel < channels.size(); ++channel)
    weights[channels.output_of(channel)] += ratios[channel];
  std::vector<size_t> order = order_by_noise(errors, weights);
  count = std::min(count, order.size());
  const size_t worst = (count + 1) / 2, others = count - worst;
  for (size_t at = 0; at < others; ++at)
    order[worst + at] = order[worst + ((order.size() - worst) * ((2 * at) + 1) / (2 * others))];
  order.resize(count);
  return order;
}

// The positions of the samples at the end of the domain that binds. Empty if none does, or if its gradients, which
// keep every value of a run, take more than the compute budget.
std::vector<size_t> samples_of_binding_end(const SearchInput& input, const Evaluation& evaluation, double work) {
  const std::string name = binding_end(evaluation.validation);
  std::vector<size_t> positions;
  double growth = 1, bytes = 0;
  for (size_t position = 0; position < evaluation.errors.size(); ++position) {
    const OutputErrors& errors = evaluation.errors[position][0];
    if (!errors.stretch || !errors.stretch->end || errors.stretch->end->name != name || errors.is_refused) continue;
    positions.push_back(position);
    growth = errors.stretch->end->growth;
  }
  if (growth <= 1 || !input.context.statistics) return positions;
  for (const auto& [value, seen] : input.context.statistics->tensors)
    bytes += growth * static_cast<double>(sizeof(float) * seen.largest_size());
  const size_t most = bytes <= kMostGradientBytes ? positions.size() : 0;
  positions.resize(ComputeBudget::affordable(Task::sensitivity, growth * work, 0, most));
  return positions;
}

// Splits the error of each backward pass among its channels, and adds what gradients can't see.
class Attribution {
 public:
  Attribution(const Model& prepared, const Sites& sites, const Channels& channels, const Projections& projections,
              const Sensitivities& found, const Assignment& configs)
      : sites_(sites), channels_(channels), projections_(projections), found_(found), group_of_(channels.size()) {
    const auto heads = find_heads(*prepared.graph);
    double reached = 0;
    for (size_t site = 0; site < sites.all().size(); ++site) {
      heads_.push_back(head_of(sites.all()[site], heads));
      const std::optional<double>& noise = found.sites[site][0].relative_noise;
      usual_noise_ += noise.value_or(0);
      reached += noise.has_value();
    }
    usual_noise_ = usual_noise_ > 0 ? usual_noise_ / reached : 1;
    explained_ = found.fixed.errors;
    for (size_t site = 0; site < sites.all().size(); ++site) {
      const Sensitivity& present = found.sites[site][configs[site]];
      for (size_t pass = 0; pass < explained_.size(); ++pass) explained_[pass] += present.errors[pass];
      all_noise_ += local_noise(site, configs[site]);
      if (projections.has_decisions()) default_decisions_ += found.sites[site][0].errors.back();
    }
    for (size_t group = 0; group < projections.groups().size(); ++group) {
      for (const size_t channel : projections.groups()[group]) group_of_[channel] = group;
    }
    for (size_t group = 0; group < projections.groups().size(); ++group)
      emphases_.push_back(emphasis_of(group, kTrunk));
  }

  CostTable table(bool is_ruined) const {
    const ExtraChannels extra(channels_);
    CostTable table{.channels = extra.ruin + 1, .fixed = cost(found_.fixed, 0, kTrunk)};
    for (size_t site = 0; site < sites_.all().size(); ++site) {
      std::vector<Cost>& costs = table.sites.emplace_back();
      for (size_t config = 0; config < found_.sites[site].size(); ++config) {
        Sensitivity own = found_.sites[site][config];
        if (sites_.all()[site].only_moves_data)
          std::ranges::fill(own.errors, 0);  // its neighbours round the same values
        Cost& entry = costs.emplace_back(cost(own, local_noise(site, config), heads_[site]));
        entry.errors.emplace_back(extra.decisions, default_decisions_ > 0 ? own.errors.back() / default_decisions_ : 0);
        entry.errors.emplace_back(extra.ruin, is_ruined && own.is_ruinous ? 2 : 0);
      }
    }
    return table;
  }

 private:
  // A site that no sample reached is taken for a usual one, until it is promoted.
  double local_noise(size_t site, size_t config) const {
    return found_.sites[site][config].relative_noise.value_or(usual_noise_ /
                                                              std::pow(4, sites_.all()[site].configs[config].level));
  }

  bool reaches(size_t head, size_t channel) const { return head == kTrunk || head == channels_.output_of(channel); }

  double emphasis_of(size_t group, size_t head) const {
    double sum = 0;
    for (const size_t channel : projections_.groups()[group])
      sum += reaches(head, channel) ? projections_.emphasis(channel) : 0;
    return sum;
  }

  Cost cost(const Sensitivity& own, double noise, size_t head) const {
    Cost cost;
    std::vector<double> reached;
    for (size_t group = 0; group < emphases_.size(); ++group) reached.push_back(emphasis_of(group, head));
    for (size_t channel = 0; channel < channels_.size(); ++channel) {
      if (projections_.emphasis(channel) == 0 || !reaches(head, channel)) continue;
      const std::optional<size_t> group = group_of_[channel];
      double part = all_noise_ > 0 ? kUnseen * noise / all_noise_ / std::max(projections_.emphasis(channel), 1.0) : 0;
      if (group) part += own.errors[*group] / reached[*group];
      const double unexplained = group ? 1 - (kEstimateSlack * explained_[*group] / emphases_[*group]) : 1;
      if (projections_.has_decisions() && explained_.back() > 0 && unexplained > 0)
        part += unexplained * own.errors.back() / explained_.back();
      cost.errors.emplace_back(channel, part * projections_.emphasis(channel));
    }
    return cost;
  }

  const Sites& sites_;
  const Channels& channels_;
  const Projections& projections_;
  const Sensitivities& found_;
  std::vector<std::optional<size_t>> group_of_;  // by channel
  std::vector<size_t> heads_;                    // by site
  std::vector<double> explained_, emphases_;     // of the present configs by pass, and by group
  double usual_noise_ = 0, all_noise_ = 0, default_decisions_ = 0;
};

}  // namespace

CostTable measure(const SearchInput& input, const Sites& sites, const Checker& checker, const Channels& channels,
                  const Assignment& configs, const Evaluation& evaluation, const PerChannel& ratios) {
  const ComputeBudget compute(Task::sensitivity);
  const auto work = [&](size_t passes) {
    return checker.work_of_sample() * static_cast<double>(runs_per_sample(sites, passes));
  };
  const size_t passes = Projections(input.prepared, checker.reference(), channels, evaluation, ratios, {0}).passes();
  const size_t count =
      ComputeBudget::affordable(Task::sensitivity, work(passes * kLeastDraws), kLeastSamples, kMostSamples);
  std::vector<size_t> positions = samples_of_binding_end(input, evaluation, work(passes));
  if (positions.empty()) {
    const auto own = std::views::take(evaluation.errors, static_cast<ptrdiff_t>(checker.own_samples()));
    positions = telling_samples({own.begin(), own.end()}, channels, ratios, count);
  }
  const double work_of_draw = (work(passes + 1) - work(0)) * static_cast<double>(positions.size());
  const size_t draws = ComputeBudget::affordable(Task::sensitivity, 2 * work_of_draw, kLeastDraws, kMostDraws);
  std::vector<size_t> samples;
  for (const size_t position : positions) samples.push_back(checker.samples()[position]);

  const Projections projections(input.prepared, checker.reference(), channels, evaluation, ratios, positions);
  ComputeBudget::extend_forecast(static_cast<double>(samples.size() * runs_per_sample(sites, passes * draws)));
  const Sensitivities found = find_sensitivities(input, sites, checker, projections, samples, draws);
  log_detail(cat("search: priced ", counted(sites.all().size(), "site"), " on ", counted(samples.size(), "sample"),
                 ", each with ", projections.passes() * draws, " backward passes"));
  return Attribution(input.prepared, sites, channels, projections, found, configs)
      .table(is_ruined(evaluation.validation));
}

}  // namespace mpconvert
