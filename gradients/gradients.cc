#include "gradients/gradients.h"

#include <algorithm>
#include <list>

#include "gradients/backward_graph.h"

namespace mpconvert {

class Gradients::Engine {
 public:
  Engine(const Model& model, const std::vector<std::string>& roots, const WatchList& wanted,
         const RunSettings& settings)
      : activity_(model, roots, wanted),
        interpreter_(model, settings, [&](const Value& value) { return activity_.find(&value) != nullptr; }),
        settings_(settings) {}

  Trace trace(const Feed& feed, uint64_t sample) const { return {activity_, interpreter_, feed, sample}; }

  std::shared_ptr<const BackwardGraph> backward_graph(const Trace& trace, const Feed& seeds) const {
    // Only a bound on memory: a graph that was dropped is built again, and its packed weights stay in their cache.
    constexpr size_t kMostGraphs = 16;
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(graphs_, [&](const auto& graph) { return graph->serves(trace, seeds); });
    if (found != graphs_.end()) {
      graphs_.splice(graphs_.begin(), graphs_, found);
    } else {
      graphs_.push_front(std::make_shared<BackwardGraph>(trace, seeds, settings_));
      if (graphs_.size() > kMostGraphs) graphs_.pop_back();
    }
    return graphs_.front();
  }

 private:
  Activity activity_;
  Interpreter interpreter_;
  RunSettings settings_;
  mutable std::mutex mutex_;
  mutable std::list<std::shared_ptr<const BackwardGraph>> graphs_;  // the most recently used first
};

struct Gradients::Recording {
  std::shared_ptr<const Engine> engine;
  Trace trace;
};

Gradients::Gradients(const Model& model, std::vector<std::string> roots, WatchList wanted, const RunSettings& settings)
    : engine_(std::make_shared<Engine>(model, roots, wanted, settings)) {}

Gradients::Pass Gradients::forward(const Feed& feed, uint64_t sample) const {
  return Pass(std::make_shared<Recording>(Recording{engine_, engine_->trace(feed, sample)}));
}

const Feed& Gradients::Pass::values() const { return recording_->trace.values(); }

const Branches& Gradients::Pass::branches() const { return recording_->trace.branches(); }

void Gradients::Pass::backward(const Feed& seeds, FunctionRef<void(const std::string&, const Tensor&)> visit) const {
  const Trace& trace = recording_->trace;
  for (const auto& [name, seed] : seeds) {
    if (!trace.activity().roots().contains(name) || !values().contains(name))
      throw InternalError("value ", quote(name), " is no float root");
    if (seed.shape() != values().at(name).shape())
      throw InternalError("seed ", seed, " does not fit ", quote(name), ", which is ", values().at(name));
  }
  recording_->engine->backward_graph(trace, seeds)->run(trace, seeds, visit);
}

}  // namespace mpconvert
