// States that neither the graph nor the names give away, as in a written-out cell.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/cast.h"
#include "core/text.h"
#include "data/states.h"
#include "data/stream.h"
#include "graph/data_flow.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

// With fewer elements, tensors agree by chance.
constexpr int64_t kLeastTellingSize = 16;

bool is_within(double a, double b, double factor) { return a > 0 && a < factor * b && b < factor * a; }

// Each element's mean over tensors of one shape, and the power of what varies around it.
struct StateProfile {
  explicit StateProfile(const std::vector<Tensor>& tensors) : means(tensors[0].size()) {
    const auto count = static_cast<double>(tensors.size());
    for (const Tensor& tensor : tensors) {
      const std::vector<float> elements = to_floats(tensor);
      for (size_t at = 0; at < means.size(); ++at) means[at] += elements[at] / count;
      variation += power_of(tensor) / count;
    }
    variation -= std::inner_product(means.begin(), means.end(), means.begin(), 0.0);
    const double common = std::accumulate(means.begin(), means.end(), 0.0) / static_cast<double>(means.size());
    for (double& mean : means) mean -= common;
  }

  double correlation(const StateProfile& other) const {
    const auto dot = [](const auto& a, const auto& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    return dot(means, other.means) / std::sqrt(dot(means, means) * dot(other.means, other.means));
  }

  std::vector<double> means;  // less the mean of them all
  double variation = 0;
};

class StateWitness {
 public:
  StateWitness(const Model& model, const Dataset& samples, size_t runs) : model_(model), interpreter_(model) {
    // Samples that are merely looked at, to find the successors of shuffled steps.
    constexpr size_t kMostFeeds = 1024, kMostBytes = 64 << 20;
    for (size_t bytes = 0; feeds_.size() < std::min(samples.size(), bytes < kMostBytes ? kMostFeeds : runs);) {
      for (const auto& [name, tensor] : feeds_.emplace_back(samples.load(feeds_.size()))) bytes += tensor.byte_size();
    }
    while (results_.size() < std::min(runs, feeds_.size()))
      results_.push_back(interpreter_.run(feeds_[results_.size()]));
  }

  // Whether the output of one sample is the input of another, far more exactly than the inputs are like each other.
  bool continues(const StateEdge& edge) const {
    // Two runtimes agree to about 120 dB, and a slow state changes by 1% in a step.
    constexpr double kSamePower = 1e-8;
    // Clips end, and some of their steps may have been set aside.
    constexpr double kLeastPart = 0.4;
    size_t found = 0;
    for (size_t at = 0; at < results_.size(); ++at) {
      const Tensor &own = feeds_[at].at(edge.input), &next = output(results_[at], edge);
      const bool is_telling = is_float(next.dtype()) && next.size() >= kLeastTellingSize;
      const double change = power_of_difference(next, own);
      for (size_t other = is_telling ? 0 : at + 1; other < (is_telling ? feeds_.size() : at + 2); ++other) {
        if (other == feeds_.size()) break;
        if (power_of_difference(next, feeds_[other].at(edge.input)) >= kSamePower * std::min(change, power_of(next)))
          continue;
        ++found;
        break;
      }
    }
    return found > 0 && static_cast<double>(found) >= kLeastPart * static_cast<double>(results_.size() - 1);
  }

  // For scattered steps. One step leaves a state distributed as it was, element by element. And fed back, it forgets
  // where it started and keeps varying, where a signal that is filtered again and again stays, fades or grows.
  bool is_stationary(const StateEdge& edge) const {
    // Factors of power, and a correlation, that the chance in 8 samples stays within.
    constexpr double kOneStep = 2, kFedBack = 4, kLeastCorrelation = 0.8, kForgotten = 0.1;
    constexpr size_t kLeastSamples = 8, kPasses = 2;
    const Tensor& first = feeds_[0].at(edge.input);
    if (results_.size() < kLeastSamples || !is_float(first.dtype()) || first.size() < kLeastTellingSize) return false;
    std::vector<Tensor> before, after;
    for (size_t at = 0; at < results_.size(); ++at) {
      before.push_back(feeds_[at].at(edge.input));
      after.push_back(output(results_[at], edge));
      if (before.back().shape() != first.shape() || after.back().shape() != first.shape()) return false;
    }
    const StateProfile given(before), stepped(after);
    if (!is_within(given.variation, stepped.variation, kOneStep) || !(given.correlation(stepped) > kLeastCorrelation))
      return false;
    Tensor state = first, twin = before.back();
    const double apart = power_of_difference(state, twin);
    for (size_t step = 0; step < kPasses * after.size(); ++step) {
      Feed feed = feeds_[step % after.size()];
      for (Tensor* own : {&state, &twin}) {
        feed[edge.input] = *own;
        *own = output(interpreter_.run(feed), edge);
      }
      after[step % after.size()] = state;
    }
    return power_of_difference(state, twin) < kForgotten * apart &&
           is_within(given.variation, StateProfile(after).variation, kFedBack);
  }

 private:
  const Tensor& output(const std::vector<Datum>& results, const StateEdge& edge) const {
    const std::vector<Value*>& outputs = model_.graph->outputs();
    return results.at(std::ranges::find(outputs, edge.output, &Value::name) - outputs.begin()).tensor;
  }

  const Model& model_;
  const Interpreter interpreter_;
  std::vector<Feed> feeds_;
  std::vector<std::vector<Datum>> results_;  // of the first feeds
};

bool depends_on_its_input(const Model& model, const StateEdge& edge) {
  const Graph& graph = *model.graph;
  return downstream_of(graph, {*std::ranges::find(graph.inputs(), edge.input, &Value::name)})
      .contains(*std::ranges::find(graph.outputs(), edge.output, &Value::name));
}

// An input that the samples lack may just have been forgotten. So it must fit one output alone, which fits no other
// input, and which is not all that the model gives.
void add_lacking_states(const Model& model, const Feed& first, Signature& signature) {
  std::vector<StateEdge> pairs = signature.possible_states;
  std::erase_if(pairs, [&](const StateEdge& edge) { return !depends_on_its_input(model, edge); });
  for (const StateEdge& edge : pairs) {
    const auto is_rival = [&](const StateEdge& other) {
      return other.input == edge.input || other.output == edge.output;
    };
    if (!first.contains(edge.input) && std::ranges::count_if(pairs, is_rival) == 1 &&
        signature.states.size() + 1 < signature.outputs.size())
      add_state(signature, edge, cat("the samples lack ", quote(edge.input), ", which it alone fits"));
  }
}

}  // namespace

void find_states_in_samples(const Model& model, const Dataset& samples, size_t runs, Signature& signature) {
  const Feed first = samples.load(0);
  const std::vector<StateEdge> pairs = signature.possible_states;
  if (std::ranges::any_of(pairs, [&](const StateEdge& edge) { return !first.contains(edge.input); }))
    return add_lacking_states(model, first, signature);
  const StateWitness witness(model, samples, runs);
  for (const StateEdge& edge : pairs) {
    if (witness.continues(edge)) add_state(signature, edge, cat("it is ", quote(edge.input), " of the next sample"));
  }
  for (const StateEdge& edge : std::vector(signature.possible_states)) {
    const InputRole role = find_input(signature.inputs, edge.input)->role;
    if (role != InputRole::picture && role != InputRole::waveform && depends_on_its_input(model, edge) &&
        witness.is_stationary(edge))
      add_state(signature, edge, cat("on the samples it behaves as the next value of ", quote(edge.input)));
  }
}

}  // namespace mpconvert
