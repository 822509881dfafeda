// For random signs u, g_out · Δout / step ≈ g_in · u, whose mean square is |g_in|² (Hutchinson's estimator).
#include <algorithm>
#include <cmath>

#include "core/cast.h"
#include "core/random.h"
#include "gradients/cut.h"

namespace mpconvert {
namespace {

// The estimate is unbiased for any count. Its relative deviation is at most sqrt(2 / count), and samples average it.
constexpr int kProbeCount = 8;
// The smallest additive mask in use: BERT's, and the default mask_filter_value of ONNX Runtime's attention.
constexpr double kSmallestMask = 1e4;

// The usual step of a forward difference: the root of the type's epsilon, times the size of the elements.
double step_for(const Tensor& x, DType dtype) {
  if (is_integer(dtype)) return 1;
  double squares[2] = {}, counts[2] = {};
  for (const double element : x.values<float>()) {
    if (!std::isfinite(element)) continue;
    const bool may_be_mask = element <= -kSmallestMask;
    squares[may_be_mask] += element * element;
    ++counts[may_be_mask];
  }
  const size_t kind = counts[0] == 0;
  const double size = squares[kind] > 0 ? std::sqrt(squares[kind] / counts[kind]) : 1;
  return size * std::sqrt(std::ldexp(1, 1 - info(is_half(dtype) ? dtype : DType::fp32).precision_bits));
}

Tensor plus_random_signs(Tensor x, double size, Random& random) {
  for (float& element : x.mutable_values<float>()) element += static_cast<float>(random.bits() & 1 ? size : -size);
  return x;
}

class Prober {
 public:
  Prober(Model model, const std::vector<Value*>& targets, const RunSettings& settings)
      : model_(std::move(model)), interpreter_(model_, settings), targets_(targets), seed_(settings.seed) {}

  Feed gradients(const Feed& arguments, const Feed& seeds, uint64_t sample) const {
    const std::vector<Datum> before = run(arguments, sample);
    if (before.empty()) return {};
    Feed results;
    for (size_t index = 0; index < targets_.size(); ++index) {
      const std::string& name = targets_[index]->name;
      const Tensor &given = arguments.at(name), x = cast(given, DType::fp32);
      const double step = step_for(x, targets_[index]->dtype());
      // Seeded by contents, so that the draws differ between nodes and passes, whatever their names.
      Random random(mix(mix(mix(seed_, sample), index), hash_of(seeds)));
      Feed perturbed = arguments;
      double squares = 0;
      for (int probe = 0; probe < kProbeCount; ++probe) {
        perturbed[name] = cast(plus_random_signs(x.clone(), step, random), given.dtype());
        squares += std::pow(response(perturbed, before, seeds, sample) / step, 2);
      }
      const double size = std::sqrt(squares / kProbeCount / static_cast<double>(x.size()));
      results[name] = plus_random_signs(Tensor::zeros(DType::fp32, x.shape()), size, random);
    }
    return results;
  }

 private:
  // Empty if the node fails.
  std::vector<Datum> run(const Feed& arguments, uint64_t sample) const {
    try {
      return interpreter_.run(arguments, nullptr, sample);
    } catch (const InputError&) {
      return {};
    }
  }

  uint64_t hash_of(const Feed& seeds) const {
    uint64_t hash = 0;
    for (const Value* output : model_.graph->outputs()) {
      const auto seed = seeds.find(output->name);
      if (seed != seeds.end())
        hash = mix(hash, {reinterpret_cast<const char*>(seed->second.bytes()), seed->second.byte_size()});
    }
    return hash;
  }

  // g_out · Δout. A jump has no slope: it counts for nothing if the node fails, or an output changes its shape.
  double response(const Feed& perturbed, const std::vector<Datum>& before, const Feed& seeds, uint64_t sample) const {
    const std::vector<Datum> after = run(perturbed, sample);
    double sum = 0;
    for (size_t index = 0; index < after.size(); ++index) {
      const auto seed = seeds.find(model_.graph->outputs()[index]->name);
      if (seed == seeds.end() || after[index].tensor.shape() != seed->second.shape()) continue;
      const std::vector<float> from = to_floats(before[index].tensor), to = to_floats(after[index].tensor);
      const float* gradient = seed->second.data<float>();
      for (size_t at = 0; at < to.size(); ++at) {
        if (const double change = to[at] - from[at]; std::isfinite(change)) sum += gradient[at] * change;
      }
    }
    return sum;
  }

  Model model_;
  Interpreter interpreter_;
  std::vector<Value*> targets_;
  uint64_t seed_;
};

}  // namespace

CutFunction by_probing(Model isolated, const std::vector<Value*>& targets, const RunSettings& settings) {
  return [prober = std::make_shared<const Prober>(std::move(isolated), targets, settings)](
             const Feed& arguments, const Feed& seeds, uint64_t sample) {
    return prober->gradients(arguments, seeds, sample);
  };
}

}  // namespace mpconvert
