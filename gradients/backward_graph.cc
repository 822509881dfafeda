#include "gradients/backward_graph.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "core/cast.h"

namespace mpconvert {
namespace {

// A factor such as a mask's -3e38 can overflow a gradient.
Tensor without_non_finite(const Tensor& tensor) {
  if (is_all_finite(tensor)) return tensor;
  Tensor result = tensor.clone();
  for (float& element : result.mutable_values<float>()) element = std::isfinite(element) ? element : 0;
  return result;
}

}  // namespace

// A cut's results are inputs of the graph, which are filled in once its seeds are known, before any node reads them.
class BackwardGraph::Run : public Observer {
 public:
  Run(const BackwardGraph& graph, const Trace& trace, FunctionRef<void(const std::string&, const Tensor&)> visit)
      : graph_(graph), trace_(trace), visit_(visit) {}

  Frame start(const Feed& seeds) {
    Frame frame = {.keeps_representation = true};
    for (const auto& [name, input] : graph_.backward_.seeds) {
      if (input) frame.live[input->name] = {cast(seeds.at(name), DType::fp32)};
    }
    for (const auto& [value, input] : graph_.backward_.kept) frame.live[input.value->name] = trace_.record(value).datum;
    for (const Cut& cut : graph_.backward_.cuts) {
      for (const auto& [name, input] : cut.results)
        frame.live[input->name] = {unfilled_[input] = Tensor::zeros(DType::fp32, *input->type.static_shape())};
    }
    return frame;
  }

  void on_value(const Value& value, const Tensor& tensor) override {
    const Tensor gradient = without_non_finite(tensor);
    const auto [first, end] = graph_.backward_.told.equal_range(&value);
    for (auto entry = first; entry != end; ++entry) visit_(entry->second, gradient);
    const auto seed = graph_.cut_seeds_.find(&value);
    if (seed == graph_.cut_seeds_.end()) return;
    seeds_[*seed->second.name] = gradient;
    if (seed->second.cut->seeds.back().second == &value) cross(*seed->second.cut);
  }

 private:
  void cross(const Cut& cut) {
    Feed arguments;
    for (const Value* value : cut.arguments) {
      if (Tensor tensor = trace_.tensor(value); tensor.defined()) arguments[value->name] = std::move(tensor);
    }
    const Feed results = cut.gradients(arguments, std::exchange(seeds_, {}), trace_.sample());
    for (const auto& [name, input] : cut.results) {
      const auto result = results.find(name);
      if (result != results.end())
        std::ranges::copy(result->second.values<float>(), unfilled_.at(input).mutable_data<float>());
      unfilled_.erase(input);
    }
  }

  const BackwardGraph& graph_;
  const Trace& trace_;
  FunctionRef<void(const std::string&, const Tensor&)> visit_;
  Feed seeds_;  // of the next cut
  std::unordered_map<const Value*, Tensor> unfilled_;
};

BackwardGraph::BackwardGraph(const Trace& trace, const Feed& seeds, const RunSettings& settings)
    : signature_(trace.signature()), backward_(BackwardBuilder(trace, settings).build(seeds)) {
  for (const Cut& cut : backward_.cuts) {
    for (const auto& [name, value] : cut.seeds) cut_seeds_[value] = {&cut, &name};
  }
  interpreter_.emplace(backward_.model, RunSettings{.kernels = settings.kernels}, [&](const Value& value) {
    return backward_.told.contains(&value) || cut_seeds_.contains(&value);
  });
}

bool BackwardGraph::serves(const Trace& trace, const Feed& seeds) const {
  const auto holds = [&](const auto& assumed) {
    const Tensor actual = trace.tensor(assumed.first);
    return std::equal(actual.bytes(), actual.bytes() + actual.byte_size(), assumed.second.bytes());
  };
  return trace.signature() == signature_ &&
         std::ranges::equal(std::views::keys(seeds), std::views::keys(backward_.seeds)) &&
         std::ranges::all_of(backward_.assumed, holds);
}

void BackwardGraph::run(const Trace& trace, const Feed& seeds,
                        FunctionRef<void(const std::string&, const Tensor&)> visit) const {
  Run run(*this, trace, visit);
  interpreter_->finish(run.start(seeds), &run);
}

}  // namespace mpconvert
