#include "search/trials.h"

#include <algorithm>

#include "core/error.h"
#include "passes/apply_plan.h"
#include "search/fingerprints.h"

namespace mpconvert {
namespace {

// The part of the cache limit that checkpoints may fill.
constexpr size_t kCheckpointDivisor = 8;
constexpr size_t kMostCheckpoints = 24;  // of one sample

}  // namespace

class Trials::Candidate {
 public:
  Candidate(const Trials& trials, const PrecisionPlan& plan)
      : model(apply_plan(trials.prepared_, plan, trials.settings_).model),
        interpreter(model, trials.run_),
        prints_(model) {
    const std::vector<uint64_t>& nodes = prints_.nodes();
    for (size_t at = 0; at < nodes.size() && (!nodes[at] || trials.base_nodes_.contains(nodes[at])); ++at) {
      if (nodes[at]) ends_[nodes[at]] = common_end_ = at + 1;
    }
  }

  // A run that has reached the first changed node, or else `end`.
  Frame start(const Dataset& samples, size_t sample, size_t end, Checkpoints& saved, size_t byte_limit) const {
    std::optional<Frame> frame;
    for (const Checkpoint& checkpoint : saved) {
      const auto found = ends_.find(checkpoint.last_node);
      if (found == ends_.end() || found->second > end || (frame && frame->position >= found->second)) continue;
      if (std::optional<Frame> later = resume(checkpoint, found->second, sample)) frame = std::move(later);
    }
    if (!frame) frame = interpreter.start(feed_for(model, samples.load(sample)), nullptr, sample);
    if (frame->position < std::min(common_end_, end)) {
      interpreter.advance(*frame, std::min(common_end_, end));
      save(*frame, saved, byte_limit);
    }
    return std::move(*frame);
  }

  const Model model;
  const Interpreter interpreter;

 private:
  std::optional<Frame> resume(const Checkpoint& checkpoint, size_t position, size_t sample) const {
    Frame frame{position, sample};
    for (const std::string& name : interpreter.live_names(position)) {
      const auto saved = checkpoint.live.find(prints_.of(name));
      if (saved == checkpoint.live.end()) return std::nullopt;
      frame.live[name] = saved->second;
    }
    return frame;
  }

  // The newest give way, as the first probes are those of whole blocks, and lie evenly over the model.
  void save(const Frame& frame, Checkpoints& saved, size_t byte_limit) const {
    Checkpoint checkpoint{prints_.nodes()[frame.position - 1]};
    for (const auto& [name, datum] : frame.live) {
      checkpoint.live[prints_.of(name)] = datum;
      checkpoint.bytes += byte_size(datum);
    }
    if (checkpoint.bytes > byte_limit) return;
    size_t bytes = checkpoint.bytes;
    for (const Checkpoint& other : saved) bytes += other.bytes;
    for (; bytes > byte_limit || saved.size() >= kMostCheckpoints; saved.pop_back()) bytes -= saved.back().bytes;
    saved.push_back(std::move(checkpoint));
  }

  Fingerprints prints_;
  size_t common_end_ = 0;                      // the nodes before this are the base's too
  std::unordered_map<uint64_t, size_t> ends_;  // the position after each of those
};

Trials::Trials(const Model& prepared, const PassSettings& settings, const RunSettings& run, const Reference& reference,
               DatasetPtr samples)
    : prepared_(prepared),
      settings_(settings),
      run_(run),
      reference_(reference),
      samples_(std::move(samples)),
      checkpoints_(samples_->size()) {}

void Trials::set_base(const PrecisionPlan& plan) {
  const Fingerprints prints(apply_plan(prepared_, plan, settings_).model);
  base_nodes_ = {prints.nodes().begin(), prints.nodes().end()};
  for (Checkpoints& saved : checkpoints_) saved.clear();
}

std::vector<SampleErrors> Trials::run(const PrecisionPlan& plan, const std::vector<size_t>& samples) {
  reference_.prepare(samples);
  const Candidate candidate(*this, plan);
  std::vector<SampleErrors> errors(samples.size());
  candidate.interpreter.for_each_sample(samples.size(), [&](size_t index) {
    const size_t sample = samples[index];
    std::vector<Datum> outputs;
    try {
      outputs = candidate.interpreter.finish(candidate.start(*samples_, sample, SIZE_MAX, checkpoints_[sample],
                                                             cache_limit() / kCheckpointDivisor / samples.size()));
    } catch (const InputError&) {
      outputs.clear();  // rounding has led to an impossible shape or index, which counts as outputs that are missing
    }
    errors[index] = reference_.compare(sample, candidate.model, outputs);
  });
  return errors;
}

std::vector<Tensor> Trials::run_until(const PrecisionPlan& plan, const std::vector<size_t>& samples,
                                      const std::string& value) {
  const Candidate candidate(*this, plan);
  const std::vector<Node*> nodes = candidate.model.graph->nodes();
  const auto last = std::ranges::find_if(nodes, [&](const Node* node) {
    const Value* result = node->output();
    return result && result->name == value && result->dtype() == DType::fp32 && !result->uses().empty();
  });
  if (last == nodes.end()) return {};
  const size_t end = last - nodes.begin() + 1;
  std::vector<Tensor> results(samples.size());
  try {
    candidate.interpreter.for_each_sample(samples.size(), [&](size_t index) {
      Frame frame = candidate.start(*samples_, samples[index], end, checkpoints_[samples[index]],
                                    cache_limit() / kCheckpointDivisor / samples.size());
      candidate.interpreter.advance(frame, end);
      results[index] = frame.live.at(value).tensor;
    });
  } catch (const InputError&) {
    return {};
  }
  return results;
}

}  // namespace mpconvert
