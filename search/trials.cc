#include "search/trials.h"

#include <algorithm>

#include "core/error.h"
#include "passes/apply_plan.h"
#include "search/fingerprints.h"

namespace mpconvert {
namespace {

// The part of the cache limit that checkpoints may fill.
constexpr size_t kCacheDivisor = 8;

}  // namespace

class Trials::Candidate {
 public:
  Candidate(const Trials& trials, const PrecisionPlan& plan)
      : model(apply_plan(trials.prepared_, plan, trials.settings_).model),
        interpreter(model, trials.run_),
        prints_(model) {
    const std::vector<uint64_t>& nodes = prints_.nodes();
    for (size_t at = 0; at < nodes.size() && (!nodes[at] || trials.base_nodes_.contains(nodes[at])); ++at) {
      if (nodes[at]) common_end_ = at + 1;
    }
  }

  std::vector<Datum> run(const Dataset& samples, size_t sample, Checkpoint& checkpoint, size_t byte_limit) const {
    std::optional<Frame> frame = resume(checkpoint, sample);
    if (!frame) frame = interpreter.start(feed_for(model, samples.load(sample)), nullptr, sample);
    if (frame->position < common_end_) {
      interpreter.advance(*frame, common_end_);
      checkpoint = save(*frame, byte_limit);
    }
    return interpreter.finish(std::move(*frame));
  }

  const Model model;
  const Interpreter interpreter;

 private:
  std::optional<Frame> resume(const Checkpoint& checkpoint, size_t sample) const {
    const std::vector<uint64_t>& nodes = prints_.nodes();
    const auto last = std::find(nodes.begin(), nodes.end(), checkpoint.last_node);
    if (!checkpoint.last_node || last == nodes.end()) return std::nullopt;
    Frame frame{static_cast<size_t>(last - nodes.begin()) + 1, sample};
    for (const std::string& name : interpreter.live_names(frame.position)) {
      const auto saved = checkpoint.live.find(prints_.of(name));
      if (saved == checkpoint.live.end()) return std::nullopt;
      frame.live[name] = saved->second;
    }
    return frame;
  }

  Checkpoint save(const Frame& frame, size_t byte_limit) const {
    Checkpoint checkpoint{prints_.nodes()[frame.position - 1]};
    size_t bytes = 0;
    for (const auto& [name, datum] : frame.live) {
      checkpoint.live[prints_.of(name)] = datum;
      bytes += byte_size(datum);
    }
    return bytes <= byte_limit ? checkpoint : Checkpoint{};
  }

  Fingerprints prints_;
  size_t common_end_ = 0;  // the nodes before this are the base's too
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
}

std::vector<SampleErrors> Trials::run(const PrecisionPlan& plan, const std::vector<size_t>& samples) {
  reference_.prepare(samples);
  const Candidate candidate(*this, plan);
  std::vector<SampleErrors> errors(samples.size());
  candidate.interpreter.for_each_sample(samples.size(), [&](size_t index) {
    const size_t sample = samples[index];
    std::vector<Datum> outputs;
    try {
      outputs = candidate.run(*samples_, sample, checkpoints_[sample], cache_limit() / kCacheDivisor / samples.size());
    } catch (const InputError&) {
      outputs.clear();  // rounding has led to an impossible shape or index, which counts as outputs that are missing
    }
    errors[index] = reference_.compare(sample, candidate.model, outputs);
  });
  return errors;
}

}  // namespace mpconvert
