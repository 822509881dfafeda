// Runs a model on its samples and observes its values.
#include <atomic>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "calibration/statistics_state.h"
#include "core/compute_budget.h"
#include "core/error.h"
#include "core/log.h"
#include "core/parallel.h"
#include "core/random.h"
#include "graph/traits.h"
#include "runtime/layout_observer.h"

namespace mpconvert {
namespace {

// The axis of a linear layer's first input or, with `of_output`, of its result, that has a weight for each index.
std::optional<int64_t> product_axis(const Node& node, bool of_output) {
  if (has_trait(node, kConvolution)) return 1;
  if (node.is("Gemm")) return !of_output && node.integer("transA", 0) != 0 ? 0 : -1;
  if (node.is("MatMul") && node.constant_input(1)) return -1;
  return std::nullopt;
}

std::optional<int64_t> choose_channel_axis(const Value& value) {
  for (const Use& use : value.uses()) {
    const auto axis = use.index == 0 ? product_axis(*use.node, false) : std::nullopt;
    if (axis) return axis;
  }
  return value.producer() ? product_axis(*value.producer(), true) : std::nullopt;
}

// The values that reach a softmax through nothing but element-wise operators and moves.
std::unordered_set<const Value*> find_mask_carriers(const Graph& graph) {
  constexpr size_t kAttentionMask = 3;
  std::unordered_set<const Value*> carriers;
  std::vector<const Value*> pending;
  const auto reach = [&](const Value* value) {
    if (value && carriers.insert(value).second) pending.push_back(value);
  };
  for (const Node* node : graph.all_nodes()) {
    if (has_trait(*node, kSoftmax)) reach(node->input(0));
    if (node->is("Attention")) reach(node->input(kAttentionMask));
  }
  while (!pending.empty()) {
    const Node* producer = pending.back()->producer();
    pending.pop_back();
    if (!producer || !(producer->is("Cast") || has_trait(*producer, kElementwise | kMovesData))) continue;
    for (const Value* input : producer->inputs()) reach(input);
  }
  return carriers;
}

// Shared by all the samples that run at once: as the order makes no difference, a lock for each value is enough.
class Collector : public LayoutObserver {
 public:
  Collector(const Graph& graph, const WatchList& watched) {
    const auto carriers = find_mask_carriers(graph);
    std::unordered_set<const Value*> known;
    for (const Value* value : graph.all_values()) {
      const bool may_be_float = is_compute_float(value->dtype()) || value->dtype() == DType::undefined;
      if (value->constant || !may_be_float || (watched && !watched(*value))) continue;
      known.insert(value);
      ScanSettings settings{.axis = choose_channel_axis(*value), .may_hold_masks = carriers.contains(value)};
      const Node* node = value->producer();
      const Value* source = node ? node->input(0) : nullptr;
      const bool has_source = known.contains(source) && &source->graph() == &value->graph() &&
                              carriers.contains(source) == settings.may_hold_masks;
      const bool copies = has_source && !settings.axis && has_trait(*node, kRearranges);
      settings.with_histogram = !(has_source && node->is("Relu"));
      if (copies || !settings.with_histogram) derived_.push_back(value);
      if (!copies) watches_[value].settings = settings;
    }
  }

  bool watches(const Value& value) const { return watches_.contains(&value); }

  void on_value(const Value& value, const Tensor& tensor) override {
    if (tensor.dtype() == DType::fp32) add(value, tensor, false);
  }

  bool on_channels_last(const Value& value, const Tensor& tensor) override {
    const bool suits = watches_.at(&value).settings.axis.value_or(1) == 1;
    if (suits) add(value, tensor, true);
    return suits;
  }

  void on_work(const Node& node, int64_t multiply_adds) override {
    const std::lock_guard lock(result_mutex_);
    result_.multiply_adds[node.name] += multiply_adds;
  }

  ModelStatistics take_result() {
    for (const Value* value : derived_) {
      const TensorStatistics* source = result_.find(value->producer()->input(0)->name);
      if (!source) continue;
      TensorStatistics::State& state = result_.tensors[value->name].state();
      if (watches(*value)) {
        state.take_positive_half(source->state().histogram);
      } else {
        state = source->state();
        state.channels = {};
      }
    }
    return std::move(result_);
  }

 private:
  void add(const Value& value, const Tensor& tensor, bool channels_last) {
    Watch& watch = watches_.at(&value);
    const std::lock_guard lock(watch.mutex);
    if (!watch.statistics) {
      const std::lock_guard result_lock(result_mutex_);
      watch.statistics = &result_.tensors[value.name];
    }
    watch.settings.channels_last = channels_last;
    watch.statistics->state().add(tensor, watch.settings);
  }

  struct Watch {
    ScanSettings settings;
    std::mutex mutex;
    TensorStatistics* statistics = nullptr;  // until the value is reached
  };
  std::unordered_map<const Value*, Watch> watches_;
  // In running order: rearranged values, which take all figures from their sources, and Relus, which take a histogram.
  std::vector<const Value*> derived_;
  std::mutex result_mutex_;
  ModelStatistics result_;
};

// Gives the forecast its pace. Each thread's first run packs weights and touches new memory, and is left out.
class Pacer {
 public:
  explicit Pacer(size_t runs) : cold_runs_(std::clamp<size_t>(runs / 2, 1, thread_count())) {}

  void count_run() {
    const size_t done = ++done_;
    if (done == cold_runs_) warm_since_ = now_seconds();
    if (done >= 2 * cold_runs_)
      ComputeBudget::set_pace((now_seconds() - warm_since_) / static_cast<double>(done - cold_runs_));
  }

 private:
  size_t cold_runs_;
  std::atomic<size_t> done_ = 0;
  std::atomic<double> warm_since_ = now_seconds();
};

}  // namespace

ModelStatistics collect_statistics(const Model& model, const Dataset& samples, const RunSettings& settings,
                                   const WatchList& watched) {
  Collector collector(*model.graph, watched);
  const Interpreter interpreter(model, settings, [&](const Value& value) { return collector.watches(value); });
  Progress progress("Calibrating", static_cast<int64_t>(samples.size()));
  Pacer pacer(samples.size());
  interpreter.for_each_sample(samples.size(), [&](size_t index) {
    const Feed feed = samples.load(index);
    try {
      // Seeded by name rather than position, so that a sample draws the same numbers in any shard.
      const std::string name = samples.name(index);
      interpreter.run(feed, &collector, seed_of(0, std::string_view(name).substr(name.rfind('/') + 1)));
    } catch (const UnsupportedError&) {
      throw;
    } catch (const InputError& error) {
      throw InputError("sample ", quote(samples.name(index)), ": ", error.what());
    }
    if (!watched) pacer.count_run();  // a pass that watches only some values is quicker
    progress.advance();
  });
  ModelStatistics statistics = collector.take_result();
  statistics.sample_count = samples.size();
  return statistics;
}

}  // namespace mpconvert
