#include <algorithm>
#include <deque>
#include <unordered_map>

#include "core/cast.h"
#include "core/error.h"
#include "core/log.h"
#include "kernels/operand.h"
#include "runtime/layout_observer.h"
#include "validation/compare.h"
#include "validation/gain_fit.h"

namespace mpconvert {
namespace {

// A value inside a loop is compared on this many of its first iterations.
constexpr size_t kMostIterations = 32;

struct Layer {
  const Value *original, *converted;
  size_t original_end, converted_end;  // how far each model must have run to have produced it
};

// For each node, the number of the main graph's nodes up to and including the one that holds it.
std::unordered_map<const Node*, size_t> find_ends(const Model& model) {
  std::unordered_map<const Node*, size_t> ends;
  size_t end = 0;
  for (const Node* node : model.graph->all_nodes()) ends[node] = end += !node->graph().parent();
  return ends;
}

// Quantizers drop an activation whose work the range of the next Q does, so a layer ends after that pair.
const Value* after_quantization(const Value* value) {
  const Node* quantize = value->sole_reader();
  if (!quantize || !quantize->is("QuantizeLinear") || quantize->input(0) != value) return value;
  for (const Use& use : quantize->output()->uses()) {
    if (use.node->is("DequantizeLinear") && &use.node->graph() == &value->graph()) return use.node->output();
  }
  return value;
}

std::vector<Layer> pair_layers(const Model& original, const Model& converted) {
  std::unordered_map<std::string, const Value*> original_values, converted_values;
  std::unordered_map<std::string, const Node*> converted_nodes;
  for (const Value* value : original.graph->all_values()) original_values.emplace(value->name, value);
  for (const Value* value : converted.graph->all_values()) {
    if (value->producer()) converted_values.emplace(value->origin_name(), value);
  }
  for (const Node* node : converted.graph->all_nodes()) converted_nodes.emplace(node->name, node);

  const auto counterpart = [&](const Node& node, const Value& value, size_t index) -> const Value* {
    const auto twin = node.name.empty() ? converted_nodes.end() : converted_nodes.find(node.name);
    if (twin != converted_nodes.end() && twin->second->op_type == node.op_type) {
      // A node that later ones were folded into has their result, under their name.
      const Value* result = twin->second->output(index);
      if (result && (result->origin_name() == value.name || !original_values.contains(result->origin_name()))) {
        return result;
      }
    }
    const auto named = converted_values.find(value.name);
    return named == converted_values.end() ? nullptr : named->second;
  };

  const auto original_ends = find_ends(original), converted_ends = find_ends(converted);
  std::vector<Layer> layers;
  for (const Node* node : original.graph->all_nodes()) {
    const auto& outputs = node->outputs();
    const auto value = std::find_if(outputs.begin(), outputs.end(), [](const Value* output) {
      return output && is_float(output->dtype()) && (output->is_output() || !output->uses().empty());
    });
    const Value* other = value == outputs.end() ? nullptr : counterpart(*node, **value, value - outputs.begin());
    if (!other || !is_float(other->dtype())) continue;
    other = after_quantization(other);
    layers.push_back({*value, other, original_ends.at(node), converted_ends.at(other->producer())});
  }
  return layers;
}

using LayerIndex = std::unordered_multimap<const Value*, size_t>;

// Holds each tensor of one sample until its counterpart has arrived.
class Meeting : public LayoutObserver {
 public:
  Meeting(const std::vector<Layer>& layers, const LayerIndex& index, bool fits_gains)
      : layers_(layers),
        index_(index),
        sides_(layers.size()),
        sums_(layers.size()),
        fits_(fits_gains ? layers.size() : 0) {}

  // Whose values are coming. The two models may be one and the same.
  bool from_original = true;

  void on_value(const Value& value, const Tensor& tensor) override { meet(value, {cast(tensor, DType::fp32)}); }

  // Gains are fitted along the graph's own axes.
  bool on_channels_last(const Value& value, const Tensor& tensor) override {
    if (fits_.empty()) meet(value, from_channels_last(tensor));
    return fits_.empty();
  }

  const std::vector<ErrorSums>& sums() const { return sums_; }
  const std::vector<GainFit>& fits() const { return fits_; }

 private:
  void meet(const Value& value, const Datum& datum) {
    for (auto [entry, end] = index_.equal_range(&value); entry != end; ++entry) {
      const Layer& layer = layers_[entry->second];
      if (&value != (from_original ? layer.original : layer.converted)) continue;
      auto& [expected, actual] = sides_[entry->second];
      Side& side = from_original ? expected : actual;
      if (side.seen++ < kMostIterations) side.waiting.push_back(datum);
      if (expected.waiting.empty() || actual.waiting.empty()) continue;
      const Datum &left = expected.waiting.front(), &right = actual.waiting.front();
      const bool is_alike = left.channels_last == right.channels_last && left.tensor.shape() == right.tensor.shape();
      const Tensor wanted = is_alike ? left.tensor : dense(left), found = is_alike ? right.tensor : dense(right);
      if (wanted.size() == found.size()) {
        sums_[entry->second].add(
            sum_errors(wanted.data<float>(), found.data<float>(), wanted.size(), 1.0 / layer.converted->scale));
        if (!fits_.empty() && !layer.original->is_output()) fits_[entry->second].add(wanted, found);
      }
      expected.waiting.pop_front();
      actual.waiting.pop_front();
    }
  }

  struct Side {
    std::deque<Datum> waiting;
    size_t seen = 0;
  };
  const std::vector<Layer>& layers_;
  const LayerIndex& index_;
  std::vector<std::pair<Side, Side>> sides_;
  std::vector<ErrorSums> sums_;
  std::vector<GainFit> fits_;
};

// One gain for a whole value is a range scale in our own models, and more likely a fault in others.
void undo_gains(const GainFit& fit, const Model& converted, LayerResult& layer) {
  // A fit that takes nine tenths of the noise away has found gains that are really there.
  constexpr double kLeastGainDb = 10;
  const bool is_ours =
      std::ranges::any_of(converted.metadata, [](const auto& entry) { return entry.first == "mpconvert.version"; });
  const GainFit::Result best = fit.best();
  layer.is_rescaled = layer.error.sqnr_db > -kSqnrLimitDb && (is_ours || !best.is_uniform) &&
                      best.sqnr_db > std::max(layer.error.sqnr_db, 0.0) + kLeastGainDb;
  if (layer.is_rescaled) layer.error.sqnr_db = best.sqnr_db;
}

}  // namespace

std::vector<LayerResult> compare_layers(const Model& original, const Model& converted, const Dataset& samples,
                                        const RunSettings& settings, bool loaded) {
  const std::vector<Layer> layers = pair_layers(original, converted);
  LayerIndex index;
  for (size_t at = 0; at < layers.size(); ++at) {
    index.emplace(layers[at].original, at);
    if (layers[at].converted != layers[at].original) index.emplace(layers[at].converted, at);
  }
  const WatchList watched = [&](const Value& value) { return index.contains(&value); };
  const Interpreter first(original, strict(settings), watched), second(converted, settings, watched);

  std::vector<std::vector<ErrorSums>> sums(samples.size());
  std::vector<std::vector<GainFit>> fits(samples.size());
  const size_t last_end = layers.empty() ? 0 : layers.back().original_end;
  Progress progress("comparing layers", static_cast<int64_t>(samples.size()));
  first.for_each_sample(samples.size(), [&](size_t sample) {
    const Feed feed = samples.load(sample);
    Meeting meeting(layers, index, loaded);
    Frame expected = first.start(feed, nullptr, sample),
          actual = second.start(feed_for(converted, feed), nullptr, sample);
    expected.keeps_representation = actual.keeps_representation = true;
    for (const Layer& layer : layers) {
      // A halt costs time for each live value, so a model with hundreds of outputs goes in longer strides.
      constexpr size_t kLivePerStep = 16;
      const size_t stride = expected.live.size() / kLivePerStep;
      if (stride > 0 && layer.original_end < expected.position + stride && layer.original_end + stride < last_end)
        continue;
      meeting.from_original = true;
      if (layer.original_end > expected.position) first.advance(expected, layer.original_end, &meeting);
      meeting.from_original = false;
      try {
        if (layer.converted_end > actual.position) second.advance(actual, layer.converted_end, &meeting);
      } catch (const InputError&) {
        break;  // the verdict says why it stopped; the layers so far may show what led there
      }
    }
    sums[sample] = meeting.sums();
    fits[sample] = meeting.fits();
    progress.advance();
  });

  std::vector<LayerResult> results;
  for (size_t at = 0; at < layers.size(); ++at) {
    ErrorSums all;
    for (const std::vector<ErrorSums>& sample : sums) all.add(sample[at]);
    if (all.count + all.non_finite + all.lost_masks == 0) continue;
    const Node& node = *layers[at].original->producer();
    results.push_back({node.name, node.op_type, layers[at].original->name, all.figures()});
    if (!loaded || layers[at].original->is_output()) continue;
    GainFit fit;
    for (const std::vector<GainFit>& sample : fits) fit.add(sample[at]);
    undo_gains(fit, converted, results.back());
  }
  return results;
}

}  // namespace mpconvert
