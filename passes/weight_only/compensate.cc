#include "passes/weight_only/compensate.h"

#include <unordered_map>

#include "core/log.h"
#include "passes/weight_only/input_correlation.h"

namespace mpconvert {
namespace {

// More than these barely changes the result.
constexpr size_t kMostSamples = 128;

// The products whose inputs one pass observes.
class Batch : public Observer {
 public:
  // False if the product does not fit in the memory that is left.
  bool admit(const CompensatedProduct& product) {
    const int64_t depth = product.stored->layout.depth;
    const Value* input = product.node->input(0);
    if (!inputs_.contains(input)) {
      bytes_ += InputCorrelation::bytes_needed(depth);
      if (!inputs_.empty() && bytes_ > cache_limit() / 2) return false;
      inputs_.emplace(input, Input{InputCorrelation(depth), depth});
    }
    inputs_.at(input).readers.push_back(&product);
    return true;
  }

  void on_value(const Value& value, const Tensor& tensor) override {
    const auto found = inputs_.find(&value);
    if (found == inputs_.end() || tensor.rank() == 0 || tensor.dim(-1) != found->second.depth) return;
    found->second.correlation.add(tensor);
  }

  // Runs the main graph's nodes up to `end`.
  void observe(const Model& model, const PlanContext& context, size_t end) {
    const Interpreter interpreter(model, context.run, [&](const Value& value) { return inputs_.contains(&value); });
    // In order, so that the sums round the same way on every run.
    for (const size_t index : choose_indices(context.samples->size(), kMostSamples, context.run.seed)) {
      Frame frame = interpreter.start(context.samples->load(index), this, index);
      interpreter.advance(frame, end, this);
    }
  }

  size_t round_weights(Progress& progress) {
    size_t count = 0;
    while (!inputs_.empty()) {
      Input input = std::move(inputs_.extract(inputs_.begin()).mapped());
      const bool usable = input.correlation.factorize();
      for (const CompensatedProduct* product : input.readers) {
        progress.advance();
        if (!usable) continue;
        StoredWeight& stored = *product->stored;
        stored.int4 = BlockWeight::compensated(product->source, stored.layout, stored.int4->format, input.correlation);
        ++count;
      }
    }
    return count;
  }

 private:
  struct Input {
    InputCorrelation correlation;
    int64_t depth;
    std::vector<const CompensatedProduct*> readers;
  };
  std::unordered_map<const Value*, Input> inputs_;
  size_t bytes_ = 0;
};

}  // namespace

size_t compensate_rounding(const Model& model, const PlanContext& context,
                           const std::vector<CompensatedProduct>& products) {
  std::unordered_map<const Node*, size_t> positions;
  for (const Node* node : model.graph->nodes()) positions.emplace(node, positions.size());
  Progress progress("Rounding weights", static_cast<int64_t>(products.size()));
  size_t count = 0;
  for (auto next = products.begin(); next != products.end();) {
    Batch batch;
    while (next != products.end() && batch.admit(*next)) ++next;
    const Node* last = (next - 1)->node;
    while (last->graph().parent()) last = last->graph().parent();
    batch.observe(model, context, positions.at(last) + 1);
    count += batch.round_weights(progress);
  }
  return count;
}

}  // namespace mpconvert
