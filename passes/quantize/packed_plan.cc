#include "passes/quantize/packed_plan.h"

#include <cmath>

#include "calibration/language_model.h"
#include "calibration/rows.h"
#include "core/cast.h"
#include "core/compute_budget.h"
#include "core/log.h"
#include "core/text.h"
#include "data/signature.h"
#include "graph/sparse.h"
#include "kernels/gemm.h"
#include "kernels/quantized/quantize_linear.h"
#include "passes/make_plan.h"
#include "passes/quantize/fit_weights.h"
#include "passes/quantize/sensitivity.h"
#include "passes/quantize/spend_bits.h"

namespace mpconvert {
namespace {

constexpr int kWidths[] = {2, 3, 4, 5, 6, 8};
// Each bit leaves a quarter of the noise. Below 4 bits, clipping and the missing code above zero add to that.
constexpr double kLossOfBit = 4, kLossOfLowBit = 5;
// Smaller blocks take more bytes than they are worth, and the kernels are tuned for no larger ones.
constexpr int64_t kBlocks[] = {32, 64, 128};
constexpr double kUnpackingBytes = 800;  // the nodes that join two bit planes
// Codes of 5 or 6 bits take 8 once loaded, and decoding slows with each byte. So the loaded weights may exceed the
// limit on the file by only this factor.
constexpr double kMostLoaded = 1.15;
// The tokens that the probed codes are fitted on.
constexpr int64_t kRoughTokens = 3072;
constexpr size_t kLeastProbeTokens = 32, kMostProbeTokens = 2048;
// The estimate of the KL rests on a few hundred tokens, so it is aimed below the budget.
constexpr double kKlMargin = 0.7;
constexpr double kUsualKl = 0.1;  // of a small model in 4 bits, for when there is no time to measure it
// A product keeps float inputs if rounding them would cause more than this part of the model's KL, and more than this
// many times its part of the weights: that kernel is several times slower. However large, it does if they would
// cause half of the KL, as GPT-2's outliers do in its output layer.
constexpr double kHarmfulPart = 0.05, kHarmfulRatio = 4, kDecisivePart = 0.5;

struct Width {
  int bits;
  int64_t block;
};

DType kernel_format(int bits) { return bits <= 4 ? DType::int4 : DType::int8; }

// A constant, and the nodes that read it.
struct Matrix {
  WeightOperand weight;
  std::vector<std::pair<Node*, std::shared_ptr<Ladder>>> readers;
  bool is_packable = true;
  std::shared_ptr<QuantizedWeight> widest;  // 8 bits, for the search to raise it to

  QuantizedWeight& codes() const { return *readers[0].second->rungs[0].codes[0]; }
};

bool has_packed_operator(const Node& node, const Ladder& ladder) {
  if (ladder.weights.size() != 1 || ladder.weights[0].constant->constant->shape().size() != 2) return false;
  const WeightOperand& weight = ladder.weights[0];
  if (weight.role == WeightRole::table) return node.is("Gather");
  const Value* bias = node.input(2);
  return weight.role == WeightRole::factor && node.integer("transA", 0) == 0 && node.real("alpha", 1) == 1 &&
         (!bias || (node.real("beta", 1) == 1 && bias->type.static_shape() == Shape{weight.matrix.channels}));
}

// Proportional to the squared error of rounding, which is that of the steps.
double squared_steps(const WeightOperand& weight, int64_t block) {
  const int64_t channels = weight.matrix.channels, step = kLargestWholeWeight / weight.matrix.columns() + 1;
  double sum = 0;
  for (int64_t first = 0; first < channels; first += step) {
    const Tensor rows = channel_rows(weight, first, std::min(step, channels - first));
    for (const float energy : row_energies(block_maxima(rows, {1, block}))) sum += energy;
  }
  return sum * static_cast<double>(block);
}

class Packer {
 public:
  Packer(const Model& model, const PlanContext& context, PrecisionPlan& plan)
      : model_(model), context_(context), plan_(plan) {
    for (Node* node : model.graph->all_nodes()) {
      const Ladder* ladder = ladder_of(plan, node->name);
      if (!ladder) continue;
      const auto own = std::make_shared<Ladder>(*ladder);
      plan.ladders[node->name] = own;
      ladders_.emplace_back(node, own.get());
      for (const WeightOperand& weight : own->weights) add_reader(node, own, weight);
    }
    std::erase_if(matrices_, [](const Matrix& matrix) { return !matrix.is_packable; });
    for (Matrix& matrix : matrices_) {
      const auto widest_block = dividing_block(matrix.weight.matrix, kBlocks[2]);
      const int64_t block = *dividing_block(matrix.weight.matrix, asked_block_);
      matrix.widest = round(matrix, {8, least_bits_ == 8 ? block : *widest_block});
      set_width(matrix, {least_bits_, block});
    }
  }

  // False if even the widest codes leave bytes to spare, or no widths were chosen.
  bool choose_widths(const BitGoal& goal, FunctionRef<uint64_t(const PrecisionPlan&)> size) {
    if (least_bits_ == 8 || matrices_.empty() || !signature_of(model_)->is_language_model()) return false;
    if (goal.most_bytes) narrow_large_constants();
    const std::vector<Sensitivity> sensitivities = measure();
    std::vector<std::vector<Width>> widths;
    std::vector<std::vector<Offer>> offers(matrices_.size());
    for (size_t index = 0; index < matrices_.size(); ++index) {
      widths.push_back(make_offers(matrices_[index], sensitivities[index], goal, offers[index]));
    }
    const double limit = goal.most_bytes ? static_cast<double>(*goal.most_bytes) : INFINITY;
    double allowed = limit - static_cast<double>(size(plan_)), loss = 0;
    for (const Matrix& matrix : matrices_) allowed += matrix.codes().bytes();
    // The bytes of nodes and names are estimates, so the true size has the last word.
    for (std::vector<size_t> before, chosen;; before = chosen) {
      chosen = spend_bits(offers, {allowed, kMostLoaded * limit, goal.most_bytes ? 0 : kKlMargin * *goal.most_kl});
      double spent = loss = 0;
      for (size_t index = 0; index < matrices_.size(); ++index) {
        set_width(matrices_[index], widths[index][chosen[index]]);
        spent += offers[index][chosen[index]].stored;
        loss += offers[index][chosen[index]].loss;
      }
      const double excess = static_cast<double>(size(plan_)) - limit;
      if (excess <= 0 || chosen == before) break;
      allowed = spent - excess;
    }
    spare_harmed_inputs(sensitivities, loss);
    note_widths();
    log_detail(cat("expected KL divergence before corrections: ", fixed(loss, 4)));
    return goal.most_bytes &&
           std::ranges::any_of(matrices_, [](const Matrix& matrix) { return matrix.codes().rules.packed_bits < 8; });
  }

  void fit() const { fit_weights(model_, context_, plan_, ladders_); }

 private:
  void add_reader(Node* node, const std::shared_ptr<Ladder>& ladder, const WeightOperand& weight) {
    auto matrix = std::ranges::find(matrices_, weight.constant, [](const Matrix& own) { return own.weight.constant; });
    if (matrix == matrices_.end()) matrix = matrices_.insert(matrix, {weight});
    matrix->readers.emplace_back(node, ladder);
    matrix->is_packable &= has_packed_operator(*node, *ladder) && weight.matrix == matrix->weight.matrix &&
                           dividing_block(weight.matrix, asked_block_) &&
                           !is_smaller_sparse(model_, *weight.constant->constant, least_bits_);
    if (weight.role == WeightRole::factor) matrix->weight = weight;
  }

  static std::shared_ptr<QuantizedWeight> round(const Matrix& matrix, Width width) {
    const CodeRules rules{.format = kernel_format(width.bits),
                          .form = {.block = width.block},
                          .transposed = matrix.weight.matrix.outer != 1,
                          .packed_bits = width.bits};
    // A weight that is not finite has no ladder.
    return std::make_shared<QuantizedWeight>(
        *QuantizedWeight::nearest(matrix.weight, rules, false, importance_from_gain(matrix.weight)));
  }

  void set_width(const Matrix& matrix, Width width) {
    const std::shared_ptr<QuantizedWeight> codes = round(matrix, width);
    for (const auto& [node, ladder] : matrix.readers) {
      // A product's last rung stays: the one that rounds no activations.
      std::erase_if(ladder->rungs, [&](const Ladder::Rung& rung) {
        return !rung.scheme.expanded || ladder->weights[0].role == WeightRole::table;
      });
      if (width.bits <= 4) ladder->rungs.insert(ladder->rungs.begin(), {{.weights = DType::int8}, {matrix.widest}});
      ladder->rungs.insert(ladder->rungs.begin(), {{.weights = codes->rules.format}, {codes}});
      NodePlan& entry = plan_.nodes.at(node->name);
      take_rung(entry, ladder->rungs[0].scheme);
      entry.reason = cat(width.bits, "-bit weights in blocks of ", width.block);
    }
  }

  // Such as the sines and cosines of rotary positions. Within ±1, fp16 is off by 0.0002 at most.
  void narrow_large_constants() {
    constexpr int64_t kLarge = 1 << 16;
    const auto is_bounded = [](const Value* input) {
      if (input->constant->size() < kLarge) return false;
      const Tensor values = input->constant->load();
      float peak = 0;
      for (const float value : values.values<float>()) peak = std::max(peak, std::abs(value));
      return peak > 0.5F && peak <= 2;
    };
    for (const Node* node : model_.graph->nodes()) {
      const auto entry = plan_.nodes.find(node->name);
      if (entry == plan_.nodes.end() || entry->second.pinned || ladder_of(plan_, node->name) ||
          entry->second.scheme != Scheme{.compute = DType::fp32}) {
        continue;
      }
      std::vector<Value*> constants = node->inputs();
      std::erase_if(constants,
                    [](const Value* input) { return !input || !input->constant || input->dtype() != DType::fp32; });
      if (constants.empty() || !std::ranges::all_of(constants, is_bounded)) continue;
      entry->second.scheme.weights = DType::fp16;
      entry->second.reason += "; weights stored in fp16";
    }
  }

  // For each matrix, in its present width: the sum over its readers.
  std::vector<Sensitivity> measure() const {
    const ComputeBudget compute(Task::sensitivity);
    std::map<const Node*, size_t> owners;
    double weights = 0;
    for (size_t index = 0; index < matrices_.size(); ++index) {
      for (const auto& reader : matrices_[index].readers) owners[reader.first] = index;
      weights += static_cast<double>(matrices_[index].weight.constant->constant->size());
    }
    std::vector<CodedLayer> layers, products;
    for (const auto& [node, ladder] : ladders_) {
      if (!owners.contains(node) || node->graph().parent()) continue;
      layers.push_back({node, ladder->weights[0], ladder->rungs[0].codes[0].get()});
      if (ladder->weights[0].role == WeightRole::factor) products.push_back(layers.back());
    }
    const Dataset& samples = *context_.samples;
    const RunSettings& run = context_.run;
    if (context_.settings.int8.optimize_weights && !products.empty()) {
      fit_in_order(model_, products, take_tokens(model_, samples, kRoughTokens, run.seed), run, false);
    }
    // Each probe runs half of the model, on average.
    const size_t tokens = ComputeBudget::affordable(Task::sensitivity, weights / 2 * static_cast<double>(layers.size()),
                                                    kLeastProbeTokens, kMostProbeTokens);
    std::vector<int64_t> blocks(std::begin(kBlocks), std::end(kBlocks));
    if (!target_profile(context_.settings.target).rounds_activations) blocks.clear();
    const std::vector<Sensitivity> each = measure_sensitivities(
        model_, layers, take_tokens(model_, samples, static_cast<int64_t>(tokens), run.seed + 1), blocks, run);
    std::vector<Sensitivity> sums(matrices_.size());
    if (each.empty()) {
      // Alike for all, the small matrices are widened first, and they do tend to matter most for each byte.
      context_.notes.emplace_back("Measuring each matrix's effect gave way to --total-time.");
      for (Sensitivity& sum : sums) sum.of_codes = kUsualKl / static_cast<double>(sums.size());
    }
    for (size_t index = 0; index < each.size(); ++index) {
      Sensitivity& sum = sums[owners.at(layers[index].node)];
      sum.of_codes += each[index].of_codes;
      for (const auto& [block, kl] : each[index].of_inputs) sum.of_inputs[block] += kl;
      log_detail(cat("KL of ", printable(layers[index].node->name), ": ", fixed(each[index].of_codes, 6),
                     " by its codes, ", fixed(input_kl(each[index], 64), 6), " by its inputs"));
    }
    return sums;
  }

  static double input_kl(const Sensitivity& sensitivity, int64_t block) {
    const auto found = sensitivity.of_inputs.lower_bound(block);
    return found == sensitivity.of_inputs.end() ? 0 : found->second;
  }

  // KL grows with the noise. Only a size can call for fewer bits than were asked for.
  std::vector<Width> make_offers(const Matrix& matrix, const Sensitivity& sensitivity, const BitGoal& goal,
                                 std::vector<Offer>& offers) const {
    constexpr double kLeastKl = 1e-9;  // so that spare bytes go to a matrix that no probe reached, too
    const int64_t probed = matrix.codes().rules.form.block;
    const int64_t weights = matrix.weight.constant->constant->size();
    const double probed_steps = squared_steps(matrix.weight, probed);
    std::vector<int64_t> blocks{probed};
    for (const int64_t block : kBlocks) {
      if (context_.settings.block_size == 0 && block > probed && matrix.weight.matrix.columns() % block == 0)
        blocks.push_back(block);
    }
    std::vector<Width> widths;
    for (const int64_t block : blocks) {
      const double noise = probed_steps > 0 ? squared_steps(matrix.weight, block) / probed_steps : 0;
      for (const int bits : kWidths) {
        if (bits < least_bits_ && !goal.most_bytes) continue;
        const double loss_of_bit = bits < least_bits_ ? kLossOfLowBit : kLossOfBit;
        widths.push_back({bits, block});
        offers.push_back({packed_bytes(matrix.weight.matrix, bits, block) + (bits % 4 != 0 ? kUnpackingBytes : 0),
                          static_cast<double>(storage_bytes(kernel_format(bits), weights) +
                                              storage_bytes(DType::fp32, weights / block)),
                          (sensitivity.of_codes + kLeastKl) * noise / std::pow(loss_of_bit, bits - least_bits_) +
                              input_kl(sensitivity, block)});
      }
    }
    return widths;
  }

  void spare_harmed_inputs(const std::vector<Sensitivity>& sensitivities, double loss) {
    double weights = 0;
    for (const Matrix& matrix : matrices_) weights += static_cast<double>(matrix.codes().codes.size());
    for (size_t index = 0; index < matrices_.size(); ++index) {
      QuantizedWeight& codes = matrices_[index].codes();
      const double part = input_kl(sensitivities[index], codes.rules.form.block) / loss;
      codes.keeps_float_inputs = part > std::clamp(kHarmfulRatio * static_cast<double>(codes.codes.size()) / weights,
                                                   kHarmfulPart, kDecisivePart);
      if (!codes.keeps_float_inputs) continue;
      for (const auto& reader : matrices_[index].readers)
        plan_.nodes.at(reader.first->name).reason += ", with float inputs";
    }
  }

  void note_widths() const {
    std::map<int, double> counts;
    double all = 0;
    for (const Matrix& matrix : matrices_) {
      counts[matrix.codes().rules.packed_bits] += static_cast<double>(matrix.codes().codes.size());
      all += static_cast<double>(matrix.codes().codes.size());
    }
    std::vector<std::string> parts;
    for (const auto& [bits, count] : counts)
      parts.push_back(cat(fixed(100 * count / all, 1), "% have ", bits, " bits"));
    context_.notes.push_back(
        cat("Each matrix's width follows its effect on the KL divergence. Of the weights, ", join(parts), '.'));
  }

  const Model& model_;
  const PlanContext& context_;
  PrecisionPlan& plan_;
  const NumberFormat& asked_ = format_of(requested_scheme(context_.settings).weights);
  const int least_bits_ = info(asked_.element).bits;
  const int64_t asked_block_ = context_.settings.block_size > 0 ? context_.settings.block_size
                               : asked_.block > 0               ? asked_.block
                                                                : kBlocks[2];
  std::vector<std::pair<Node*, Ladder*>> ladders_;  // all, in running order
  std::vector<Matrix> matrices_;
};

}  // namespace

bool can_pack(const PassSettings& settings) {
  const Scheme scheme = requested_scheme(settings);
  const bool has_kernel_block = settings.block_size == 0 || std::has_single_bit<uint64_t>(settings.block_size);
  return !scheme.is_quantized() && is_integer(scheme.weights) && scheme.compute != DType::bf16 && has_kernel_block &&
         settings.int8.per_channel;
}

PackedPlan make_packed_plan(const Model& prepared, const PlanContext& context, const BitGoal& goal,
                            FunctionRef<uint64_t(const PrecisionPlan&)> size) {
  if (prepared.opset() < kFirstOpsetWithBf16) return {make_plan(prepared, context)};
  PlanContext unfitted = context;
  unfitted.samples = nullptr;
  PackedPlan result{make_plan(prepared, unfitted)};
  Packer packer(prepared, context, result.plan);
  if ((goal.most_bytes || goal.most_kl) && context.samples && context.statistics) {
    result.fills_size = packer.choose_widths(goal, size);
  }
  packer.fit();
  return result;
}

}  // namespace mpconvert
