#include "passes/quantize/packed_plan.h"

#include <cmath>

#include "calibration/rows.h"
#include "core/log.h"
#include "core/text.h"
#include "data/signature.h"
#include "graph/sparse.h"
#include "passes/quantize/grid.h"
#include "passes/quantize/kl_prices.h"
#include "solver/solve.h"

namespace mpconvert {
namespace {

constexpr int kWidths[] = {2, 3, 4, 5, 6, 8};
// Smaller blocks take more bytes than they are worth, and MLAS's kernels are tuned for no larger ones.
constexpr int64_t kBlocks[] = {32, 64, 128};
constexpr double kUnpackingBytes = 800;  // the serialized nodes that join two bit planes
// Codes of 5 or 6 bits take 8 once loaded, and decoding slows with each byte. So the loaded weights may exceed the
// limit on the file by only this factor.
constexpr double kMostLoaded = 1.15;

// A constant, and the nodes that read it.
struct Matrix {
  WeightOperand weight;
  NodeCandidates readers;
  bool is_packable = true;
  std::vector<QuantType> types;             // its configs
  std::shared_ptr<QuantizedWeight> widest;  // 8 bits, for the search to promote it to

  QuantizedWeight& codes() const { return *readers[0].second->configs[0].codes[0]; }
  double size() const { return static_cast<double>(weight.constant->constant->size()); }
  Cost bytes(const QuantType& type) const {
    const int64_t channels = weight.matrix.channels, columns = weight.matrix.columns();
    return {.bytes = type.bytes(channels, columns) + (type.bits < info(type.storage).bits ? kUnpackingBytes : 0),
            .loaded_bytes = QuantType{type.storage, type.block}.bytes(channels, columns)};
  }
};

bool has_packed_operator(const Node& node, const Candidates& candidates) {
  if (candidates.weights.size() != 1 || candidates.weights[0].constant->constant->shape().size() != 2) return false;
  const WeightOperand& weight = candidates.weights[0];
  if (weight.role == WeightRole::table) return node.is("Gather");
  const Value* bias = node.input(2);
  return weight.role == WeightRole::factor && node.integer("transA", 0) == 0 && node.real("alpha", 1) == 1 &&
         (!bias || (node.real("beta", 1) == 1 && bias->type.static_shape() == Shape{weight.matrix.channels}));
}

class Packer {
 public:
  Packer(const Model& model, const PlanContext& context, const NodeCandidates& all_candidates, Plan& plan,
         bool has_size)
      : model_(model),
        context_(context),
        plan_(plan),
        least_bits_(has_size && asked_bits_ < 8 ? kWidths[0] : asked_bits_) {
    for (const auto& [node, candidates] : all_candidates) {
      for (const WeightOperand& weight : candidates->weights) {
        if (weight.role != WeightRole::plain) add_reader(node, candidates, weight);
      }
    }
    std::erase_if(matrices_, [](const Matrix& matrix) { return !matrix.is_packable; });
    for (Matrix& matrix : matrices_) list_types(matrix);
  }

  // A width that is none of a matrix's configs is left for replay_plan() to refuse.
  void pin(const PackedWidths& widths) {
    for (const Matrix& matrix : matrices_) {
      const auto pinned = widths.find(matrix.readers[0].first->name);
      if (pinned == widths.end()) continue;
      const auto [bits, block, float_inputs] = pinned->second;
      if (std::ranges::count(matrix.types, QuantType::packed(bits, block)) > 0)
        set_type(matrix, QuantType::packed(bits, block), float_inputs);
    }
  }

  void choose_widths(Packing& packing) {
    if (asked_bits_ == 8 || matrices_.empty()) return;
    const std::vector<KlPrice> prices = measure();
    // Without them no KL can be predicted, but a size can still be filled.
    if (prices.empty()) context_.notes.emplace_back("Measuring each matrix's effect gave way to --total-time.");
    if (prices.empty() && !packing.most_bytes) return;
    const bool seeks_kl = packing.most_kl && !packing.seeks_accuracy && !prices.empty();
    const auto size = [&] { return static_cast<double>(packing.size(plan_)); };
    CostTable table{.channels = 1};
    double loaded = 0;
    for (size_t index = 0; index < matrices_.size(); ++index) {
      table.sites.push_back(costs_of(matrices_[index], prices.empty() ? KlPrice{.of_codes = 1} : prices[index]));
      const Cost now = matrices_[index].bytes(matrices_[index].codes().rules.type);
      table.fixed.bytes -= now.bytes;
      loaded += now.loaded_bytes;
    }
    const double first_size = size(), limit = packing.most_bytes ? static_cast<double>(*packing.most_bytes) : INFINITY;
    table.fixed.bytes += first_size;
    const CostLimits limits{.error = seeks_kl ? *packing.most_kl : INFINITY,
                            .bytes = seeks_kl || packing.seeks_accuracy ? limit : std::min(limit, first_size),
                            .loaded_bytes = std::max(kMostLoaded * limit, loaded)};
    Prediction best;
    // The bytes of nodes and names are estimates, so the true size has the last word.
    for (Assignment before;; before = best.configs) {
      Solution solution =
          solve(table, limits, seeks_kl ? CostPrices{.bytes = 1, .loaded_bytes = 1} : CostPrices{.error = 1});
      if (!solution.is_feasible) solution = solve(table, {.bytes = limits.bytes}, {.error = 1});
      best = std::move(solution.best);
      for (size_t index = 0; index < matrices_.size(); ++index) {
        const size_t config = best.configs[index];
        if (before.empty() || config != before[index]) set_type(matrices_[index], matrices_[index].types[config]);
      }
      const double written = size();
      if (written <= limits.bytes || best.configs == before) break;
      table.fixed.bytes += written - best.bytes;
    }
    if (!prices.empty()) spare_harmed_inputs(prices, best.worst_error());
    log_detail(cat("expected KL divergence before corrections: ", fixed(best.worst_error(), 4)));
    packing.fills_size = note_widths() < 8 && packing.seeks_accuracy;
  }

 private:
  void add_reader(Node* node, Candidates* candidates, const WeightOperand& weight) {
    auto matrix = std::ranges::find(matrices_, weight.constant, [](const Matrix& own) { return own.weight.constant; });
    if (matrix == matrices_.end()) matrix = matrices_.insert(matrix, {weight});
    matrix->readers.emplace_back(node, candidates);
    matrix->is_packable &= has_packed_operator(*node, *candidates) && weight.matrix == matrix->weight.matrix &&
                           dividing_block(weight.matrix, asked_block_) &&
                           !is_smaller_sparse(model_, *weight.constant->constant, asked_bits_);
    if (weight.role == WeightRole::factor) matrix->weight = weight;
  }

  // Bit planes are joined by bitwise operators, which the runtime must fold.
  bool can_write(const Matrix& matrix, const QuantType& type) const {
    const int kernel_bits = info(type.storage).bits;
    if (matrix.weight.role == WeightRole::factor && kernel_bits > widest_bits_) return false;
    return type.bits == kernel_bits ||
           (model_.opset() >= kBitwiseOpset &&
            matrix.size() * kernel_bits / 8 <=
                static_cast<double>(target_profile(context_.settings.target).largest_folded));
  }

  // Only a size can call for fewer bits than were asked for.
  void list_types(Matrix& matrix) {
    const int64_t block = *dividing_block(matrix.weight.matrix, asked_block_);
    std::set<int64_t> blocks{block};
    for (const int64_t larger : kBlocks) {
      if (context_.settings.block_size == 0 && larger > block && matrix.weight.matrix.columns() % larger == 0)
        blocks.insert(larger);
    }
    for (const int64_t each : blocks) {
      for (const int bits : kWidths) {
        const QuantType type = QuantType::packed(bits, each);
        if (bits >= least_bits_ && can_write(matrix, type)) matrix.types.push_back(type);
      }
    }
    if (asked_bits_ < 8)
      matrix.widest = round(matrix, QuantType::packed(8, *dividing_block(matrix.weight.matrix, kBlocks[2])));
    set_type(matrix, QuantType::packed(asked_bits_, block));
  }

  // A weight that is not finite has no configs.
  static std::shared_ptr<QuantizedWeight> round(const Matrix& matrix, const QuantType& type) {
    return QuantizedWeight::nearest(matrix.weight, {type, matrix.weight.matrix.outer != 1});
  }

  void set_type(const Matrix& matrix, const QuantType& type, bool float_inputs = false) {
    const std::shared_ptr<QuantizedWeight> codes = round(matrix, type);
    codes->keeps_float_inputs = float_inputs;
    for (const auto& [node, candidates] : matrix.readers) {
      // A linear layer's last config stays: the one that rounds no activations.
      std::erase_if(candidates->configs, [&](const Candidates::Config& config) {
        return !config.scheme.expanded || candidates->weights[0].role == WeightRole::table;
      });
      if (type.bits <= 4 && (widest_bits_ > 4 || candidates->weights[0].role == WeightRole::table))
        candidates->configs.insert(candidates->configs.begin(), {{.weights = DType::int8}, {matrix.widest}});
      candidates->configs.insert(candidates->configs.begin(), {{.weights = type.storage}, {codes}});
      NodePlan& entry = plan_.nodes.at(node->name);
      take_config(entry, candidates->configs[0].scheme);
      entry.reason =
          cat(type.bits, "-bit weights in blocks of ", type.block, float_inputs ? ", with float inputs" : "");
    }
  }

  // For each matrix, in its present type. Empty if the time runs out.
  std::vector<KlPrice> measure() const {
    std::vector<CodedLayer> layers;
    for (const Matrix& matrix : matrices_) {
      for (const auto& [node, candidates] : matrix.readers)
        layers.push_back({node, candidates->weights[0], &matrix.codes()});
    }
    const bool rounds_inputs = target_profile(context_.settings.target).rounds_activations;
    const auto by_codes = price_layers(model_, layers, rounds_inputs ? kBlocks : std::span<const int64_t>(), context_);
    std::vector<KlPrice> prices;
    for (const Matrix& matrix : by_codes.empty() ? std::span<const Matrix>() : matrices_)
      prices.push_back(by_codes.at(&matrix.codes()));
    return prices;
  }

  // The KL that codes cause grows with their squared error, which a few channels show.
  static std::vector<Cost> costs_of(const Matrix& matrix, const KlPrice& price) {
    constexpr int64_t kSampledChannels = 64;
    const int64_t channels = matrix.weight.matrix.channels, count = std::min(channels, kSampledChannels);
    const Tensor rows = channel_rows(matrix.weight, (channels - count) / 2, count);
    const auto energy = [&](const QuantType& type) {
      return row_energies(as_rows(rounding_errors(rows, type), rows.size()))[0];
    };
    const double measured = energy(matrix.codes().rules.type);
    std::vector<Cost> costs;
    for (const QuantType& type : matrix.types) {
      // Where those channels are exact, each bit is taken to halve the step.
      const double noise =
          measured > 0 ? energy(type) / measured : std::ldexp(1.0, 2 * (matrix.codes().rules.type.bits - type.bits));
      costs.push_back(matrix.bytes(type));
      costs.back().errors = {{0, price.of_codes * noise + price.of_inputs_in(type.block)}};
    }
    return costs;
  }

  // A layer keeps float inputs if that lowers the model's KL times its time for a token.
  void spare_harmed_inputs(const std::vector<KlPrice>& prices, double kl) {
    double weights = 0;
    for (const Matrix& matrix : matrices_) weights += matrix.size();
    for (size_t index = 0; index < matrices_.size(); ++index) {
      const Matrix& matrix = matrices_[index];
      const QuantType type = matrix.codes().rules.type;
      const double slowdown = target_profile(context_.settings.target).float_input_slowdown(type.bits);
      const double kl_left = 1 - prices[index].of_inputs_in(type.block) / kl;
      if (kl_left * (1 + (slowdown - 1) * matrix.size() / weights) < 1) set_type(matrix, type, true);
    }
  }

  // Returns the least width.
  int note_widths() const {
    std::map<int, double> counts;
    double all = 0;
    for (const Matrix& matrix : matrices_) {
      counts[matrix.codes().rules.type.bits] += matrix.size();
      all += matrix.size();
    }
    std::vector<std::string> parts;
    for (const auto& [bits, count] : counts)
      parts.push_back(cat(fixed(100 * count / all, 1), "% have ", bits, " bits"));
    context_.notes.push_back(
        cat("Each matrix's width follows its effect on the KL divergence. Of the weights, ", join(parts), '.'));
    return counts.begin()->first;
  }

  const Model& model_;
  const PlanContext& context_;
  Plan& plan_;
  const NumberFormat& asked_ = format_of(requested_scheme(context_.settings).weights);
  const int asked_bits_ = info(asked_.element).bits, least_bits_;
  const int64_t asked_block_ = context_.settings.block_size > 0 ? context_.settings.block_size
                               : asked_.block > 0               ? asked_.block
                                                                : kBlocks[2];
  const int widest_bits_ = TargetProfile::widest_packed_bits(context_.settings.runtime_version);
  std::vector<Matrix> matrices_;
};

}  // namespace

bool can_pack(const PassSettings& settings) {
  const Scheme scheme = requested_scheme(settings);
  const bool has_kernel_block = settings.block_size == 0 || std::has_single_bit<uint64_t>(settings.block_size);
  return !scheme.is_quantized() && is_integer(scheme.weights) && scheme.compute != DType::bf16 && has_kernel_block &&
         settings.int8.per_channel &&
         info(scheme.weights).bits <= TargetProfile::widest_packed_bits(settings.runtime_version);
}

void pack_weights(const Model& prepared, const PlanContext& context, Packing& packing,
                  const NodeCandidates& all_candidates, Plan& plan) {
  Packer packer(prepared, context, all_candidates, plan, packing.most_bytes || !packing.pinned.empty());
  if (!packing.pinned.empty()) return packer.pin(packing.pinned);
  const bool has_limit = packing.most_bytes || packing.most_kl;
  if (has_limit && context.samples && context.statistics && signature_of(prepared)->is_language_model())
    packer.choose_widths(packing);
}

}  // namespace mpconvert
