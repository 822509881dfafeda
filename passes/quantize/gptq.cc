#include "passes/quantize/gptq.h"

#include <array>
#include <cmath>

#include "core/cast.h"
#include "core/parallel.h"
#include "kernels/gemm.h"

namespace mpconvert {
namespace {

// The search for a channel's scale clips at most this part of its range. Beyond it, no layer measured gained.
constexpr float kMostClipped = 0.25F;
// Up to this many multiply-adds for one GPTQ sweep, each trial scale gets a sweep of its own.
constexpr int64_t kCheapSweep = 1 << 24;
// Each trial narrows an integer block's grid by this part of a step.
constexpr float kNarrowing = 0.375F;
// A minifloat block may do better with its peak on a lower code, where steps are finer: 4, not 6, in E2M1.
constexpr float kWidestFloatBlock = 1.5F, kFloatNarrowing = 0.0625F;

bool is_channel_major(const WeightMatrix& matrix, const CodeRules& rules) {
  return (matrix.outer == 1) != rules.transposed;
}

struct Job {
  const float* weights;
  const WeightMatrix& matrix;
  const CodeRules& rules;
  const ScaleBounds& bounds;
  std::span<const Hessian> hessians;
  std::span<const float> importance;
  std::vector<int64_t> partners;
  RoundedWeight& out;
};

// Channels are independent, so all work goes across a tile of them, in loops of fixed length that compile to SIMD.
template <int kLanes>
class Tile {
 public:
  Tile(const Job& job, int64_t group, int64_t first, int64_t width)
      : job_(job),
        format_(job.rules.type.codes()),
        hessian_(job.hessians.empty() || job.hessians[group].segments().empty() ? nullptr : &job.hessians[group]),
        first_(first),
        width_(width),
        columns_(job.matrix.columns()),
        block_(job.rules.type.has_blocks() ? job.rules.type.block : columns_),
        weights_(columns_),
        codes_(columns_) {
    if (job.rules.pairing == Pairing::any) format_.lowest = -(format_.highest = kLargestPairSum / 2);
    for (int64_t k = 0; k < columns_; ++k) {
      const float* source = job.weights + job.matrix.offset(first, k);
      for (int64_t c = 0; c < width; ++c) weights_[k][c] = source[c * job.matrix.inner];
    }
  }

  void run() {
    if (!job_.rules.type.has_blocks()) {
      choose_channel_grid();
    } else {
      for (int64_t start = 0; start < columns_; start += block_) grids_.push_back(best_block_grid(start));
    }
    sweep(hessian_ != nullptr);
    is_integer(format_.element) ? store(job_.out.codes.template mutable_data<int8_t>())
                                : store(job_.out.codes.template mutable_data<float>());
  }

 private:
  using Lanes = std::array<float, kLanes>;

  struct Grid {
    Lanes scale{}, inverse{}, zero_point{};

    void take_better(const Grid& other, const Lanes& loss, Lanes& least) {
      for (int c = 0; c < kLanes; ++c) {
        if (!(loss[c] < least[c])) continue;
        least[c] = loss[c];
        scale[c] = other.scale[c];
        inverse[c] = other.inverse[c];
        zero_point[c] = other.zero_point[c];
      }
    }
  };

  static Lanes filled(float value) {
    Lanes lanes;
    lanes.fill(value);
    return lanes;
  }

  Grid channel_grid(float factor) const {
    Grid grid{filled(1), filled(1)};
    for (int64_t c = 0; c < width_; ++c) {
      const size_t at = (first_ + c) % job_.bounds.widest.size();
      grid.scale[c] = job_.rules.legal(std::max(job_.bounds.widest[at] * factor, job_.bounds.least[at]));
      grid.inverse[c] = 1 / grid.scale[c];
    }
    return grid;
  }

  // A minifloat's error is relative, so clipping gains it nothing.
  void choose_channel_grid() {
    Grid best = channel_grid(1);
    grids_.assign(1, best);
    if (!hessian_ || job_.rules.type.block == QuantType::kPerTensor || !is_integer(format_.element)) return;
    const bool is_cheap = job_.matrix.channels * columns_ * std::ssize(hessian_->segments()[0].order) <= kCheapSweep;
    const int trials = columns_ <= 64 ? 32 : is_cheap ? 12 : 5;
    Lanes least = filled(INFINITY);
    for (int trial = 0; trial < trials; ++trial) {
      grids_[0] = channel_grid(1 - kMostClipped * static_cast<float>(trial) / static_cast<float>(trials));
      best.take_better(grids_[0], sweep(is_cheap), least);
    }
    grids_[0] = best;
  }

  Grid packed_grid(const Lanes& min, const Lanes& max, float shrink) const {
    Grid grid;
    for (int c = 0; c < kLanes; ++c) {
      const float unit = job_.bounds.widest[first_ + std::min<int64_t>(c, width_ - 1)];
      const float wanted = shrink * std::max(max[c], -min[c]) / (-format_.lowest * unit);
      const auto multiple = static_cast<float>(static_cast<int>(std::min(wanted + 1, kLargestScaleMultiple)));
      grid.scale[c] = (max[c] > -min[c] ? -multiple : multiple) * unit;
      grid.inverse[c] = 1 / grid.scale[c];
    }
    return grid;
  }

  // Over `shrink` times each lane's range, with scales that can be stored exactly.
  Grid block_grid(const Lanes& min, const Lanes& max, float shrink) const {
    const CodeRules& rules = job_.rules;
    if (rules.type.is_packed()) return packed_grid(min, max, shrink);
    const NumberFormat format = format_, stored = format_of(rules.type.scale_dtype);
    const float least = rules.type.scale_dtype == DType::fp16 ? 0x1p-24F : 1e-30F,
                levels = format.highest - format.lowest;
    Grid grid;
    for (int c = 0; c < kLanes; ++c) {
      grid.scale[c] = shrink * (rules.type.zero_points ? max[c] / levels - min[c] / levels
                                                       : std::max(max[c] / format.highest, min[c] / format.lowest));
    }
    if (rules.type.scale_codes != DType::undefined) {
      const NumberFormat coded = format_of(rules.type.scale_codes);
      const float unit = job_.bounds.tensor_scale;
      for (float& scale : grid.scale) scale = unit * std::max(coded.round(scale / unit), coded.lowest_binade);
    }
    for (int c = 0; c < kLanes; ++c) {
      grid.scale[c] = std::max(stored.round(grid.scale[c] * rules.range_scale), least) / rules.range_scale;
      grid.inverse[c] = 1 / grid.scale[c];
      grid.zero_point[c] = rules.type.zero_points ? format.round(format.lowest - min[c] * shrink * grid.inverse[c]) : 0;
    }
    return grid;
  }

  Grid best_block_grid(int64_t start) const {
    const NumberFormat format = format_;
    const int64_t end = std::min(start + block_, columns_);
    Lanes min{}, max{}, least = filled(INFINITY);
    for (int64_t k = start; k < end; ++k) {
      for (int c = 0; c < kLanes; ++c) {
        min[c] = weights_[k][c] < min[c] ? weights_[k][c] : min[c];
        max[c] = weights_[k][c] > max[c] ? weights_[k][c] : max[c];
      }
    }
    Grid best = block_grid(min, max, 1);
    const int trials = job_.rules.type.bits < 8 ? 12 : 4;
    // Packed codes have no zero point, so their first trial leaves room for the peak on either side.
    const float first_step = job_.rules.type.is_packed() ? -4 : 0;
    for (int trial = 0; trial < trials; ++trial) {
      const float step = first_step + static_cast<float>(trial);
      const Grid grid =
          block_grid(min, max,
                     is_integer(format.element) ? 1 + kNarrowing * (1 - step) / (format.highest - format.lowest)
                                                : kWidestFloatBlock - kFloatNarrowing * step);
      Lanes loss{};
      for (int64_t k = start; k < end; ++k) {
        const float importance = hessian_ ? hessian_->energies()[k] : job_.importance[k];
        const Lanes exact = weights_[k];
        for (int c = 0; c < kLanes; ++c) {
          const float code = format.round(exact[c] * grid.inverse[c] + grid.zero_point[c]);
          const float error = exact[c] - (code - grid.zero_point[c]) * grid.scale[c];
          loss[c] += importance * error * error;
        }
      }
      best.take_better(grid, loss, least);
    }
    return best;
  }

  // Sets a column's codes, and returns the values that they stand for. The first of a pair gives up half of what the
  // two exceed their limit by; the second takes the room that is left.
  Lanes round_column(int64_t k, Lanes wanted) {
    const NumberFormat format = format_;
    const Grid grid = grids_[k / block_];
    for (int c = 0; c < kLanes; ++c) wanted[c] = wanted[c] * grid.inverse[c] + grid.zero_point[c];
    if (const int64_t partner = job_.partners[k]; partner >= 0 && is_rounded_[partner]) {
      const Lanes taken = codes_[partner];
      for (int c = 0; c < kLanes; ++c) {
        wanted[c] = std::min(std::max(wanted[c], -kLargestPairSum - taken[c]), kLargestPairSum - taken[c]);
      }
    } else if (partner >= 0) {
      const Lanes other = weights_[partner];
      for (int c = 0; c < kLanes; ++c) {
        const float sum = wanted[c] + other[c] * grid.inverse[c];
        wanted[c] -= (sum - std::min(std::max(sum, -kLargestPairSum), kLargestPairSum)) / 2;
      }
    }
    for (float& code : wanted) code = format.round(code);
    codes_[k] = wanted;
    is_rounded_[k] = true;
    for (int c = 0; c < kLanes; ++c) wanted[c] = (wanted[c] - grid.zero_point[c]) * grid.scale[c];
    return wanted;
  }

  // Rounds every column. With a Hessian, returns each channel's expected squared error in the output.
  Lanes sweep(bool feeds_back) {
    is_rounded_.assign(columns_, false);
    Lanes loss{};
    if (!hessian_) {
      for (int64_t k = 0; k < columns_; ++k) round_column(k, weights_[k]);
      return loss;
    }
    for (const Hessian::Segment& segment : hessian_->segments()) sweep(segment, feeds_back, loss);
    return loss;
  }

  // From the segment's last position to its first, each column takes on the errors of those before it.
  void sweep(const Hessian::Segment& segment, bool feeds_back, Lanes& loss) {
    constexpr int64_t kPanel = Hessian::kPanel;
    const int64_t size = std::ssize(segment.order);
    errors_.resize(size);
    std::array<Lanes, kPanel> shifts;
    for (int64_t start = (size - 1) / kPanel * kPanel; start >= 0; start -= kPanel) {
      const int64_t count = std::min(kPanel, size - start), end = start + count;
      const float* factors = segment.panels[start / kPanel].data();
      if (feeds_back && end < size) {
        gemm(false, false, count, kLanes, size - end, 1, factors + count * count, errors_[end].data(), 0,
             shifts[0].data());
      } else {
        std::fill_n(shifts.begin(), count, Lanes{});
      }
      for (int64_t i = count - 1; i >= 0; --i) {
        const int64_t k = segment.order[start + i];
        Lanes exact = weights_[k], wanted;
        for (int c = 0; c < kLanes; ++c) wanted[c] = exact[c] + shifts[i][c];
        for (int64_t j = i + 1; feeds_back && j < count; ++j) {
          const float factor = factors[i * count + j];
          for (int c = 0; c < kLanes; ++c) wanted[c] += factor * errors_[start + j][c];
        }
        const Lanes rounded = round_column(k, wanted);
        const float pivot = segment.pivots[start + i];
        for (int c = 0; c < kLanes; ++c) {
          loss[c] += pivot * (wanted[c] - rounded[c]) * (wanted[c] - rounded[c]);
          exact[c] -= rounded[c];
        }
        errors_[start + i] = exact;
      }
    }
  }

  template <class Code>
  void store(Code* codes) const {
    const WeightMatrix& source = job_.matrix;
    const WeightMatrix stored =
        job_.rules.transposed ? WeightMatrix{source.inner, source.channels, source.outer} : source;
    for (int64_t k = 0; k < columns_; ++k) {
      Code* target = codes + stored.offset(first_, k);
      for (int64_t c = 0; c < width_; ++c) target[c * stored.inner] = static_cast<Code>(codes_[k][c]);
    }
    float* scales = job_.out.scales.template mutable_data<float>();
    int8_t* zero_points = job_.out.zero_points.template mutable_data<int8_t>();
    const int64_t blocks = std::ssize(grids_);
    const bool channel_major = is_channel_major(source, job_.rules);
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t c = 0; c < width_; ++c) {
        const int64_t at = channel_major ? (first_ + c) * blocks + block : block * source.channels + first_ + c;
        scales[at] = grids_[block].scale[c];
        zero_points[at] = static_cast<int8_t>(grids_[block].zero_point[c]);
      }
    }
  }

  const Job& job_;
  NumberFormat format_;
  const Hessian* hessian_;
  int64_t first_, width_, columns_, block_;
  std::vector<Lanes> weights_, codes_, errors_;
  std::vector<bool> is_rounded_;
  std::vector<Grid> grids_;
};

template <int kLanes>
void round_tiles(const Job& job) {
  const int64_t per_group = job.matrix.channels / job.matrix.groups, tiles = (per_group - 1) / kLanes + 1;
  parallel_tasks(job.matrix.groups * tiles, [&](int64_t index) {
    const int64_t group = index / tiles, start = index % tiles * kLanes;
    Tile<kLanes>(job, group, group * per_group + start, std::min<int64_t>(kLanes, per_group - start)).run();
  });
}

}  // namespace

Shape codes_shape(const Shape& source, const WeightMatrix& matrix, const CodeRules& rules) {
  if (!rules.type.has_blocks() && !rules.transposed) return source;
  return is_channel_major(matrix, rules) ? Shape{matrix.channels, matrix.columns()}
                                         : Shape{matrix.columns(), matrix.channels};
}

Shape block_scales_shape(const WeightMatrix& matrix, const CodeRules& rules) {
  const int64_t blocks = (matrix.columns() - 1) / rules.type.block + 1;
  return is_channel_major(matrix, rules) ? Shape{matrix.channels, blocks} : Shape{blocks, matrix.channels};
}

std::vector<int64_t> find_partners(const WeightMatrix& matrix, Pairing pairing) {
  std::vector<int64_t> partners(matrix.columns(), -1);
  if (pairing != Pairing::flat && pairing != Pairing::channels) return partners;
  const int64_t inputs = matrix.depth / matrix.taps;
  for (int64_t column = 0; column < matrix.columns(); ++column) {
    const int64_t within = column % matrix.depth, input = within / matrix.taps, tap = within % matrix.taps;
    const int64_t other = pairing == Pairing::flat ? (tap * inputs + input) ^ 1 : tap * inputs + (input ^ 1);
    if (other >= matrix.depth || (pairing == Pairing::channels && (input ^ 1) >= inputs)) continue;
    partners[column] = column - within + other % inputs * matrix.taps + other / inputs;
  }
  return partners;
}

RoundedWeight round_weights(const Tensor& weights, const WeightMatrix& matrix, const CodeRules& rules,
                            const ScaleBounds& bounds, std::span<const Hessian> hessians,
                            std::vector<float> importance) {
  const Shape per_scale = rules.type.has_blocks() ? block_scales_shape(matrix, rules) : Shape{matrix.channels};
  RoundedWeight out{Tensor(is_integer(rules.type.storage) ? dtype_of<int8_t>() : DType::fp32,
                           codes_shape(weights.shape(), matrix, rules)),
                    Tensor(DType::fp32, per_scale), Tensor(dtype_of<int8_t>(), per_scale)};
  importance.resize(matrix.columns(), 1);
  const Job job{
      weights.data<float>(), matrix, rules, bounds, hessians, importance, find_partners(matrix, rules.pairing), out};
  matrix.channels / matrix.groups <= 16 ? round_tiles<8>(job) : round_tiles<64>(job);
  out.codes = cast(out.codes, rules.type.storage);
  if (rules.type.block == QuantType::kPerTensor) out.scales = out.scales.part(0, {1});
  out.zero_points = rules.type.zero_points ? cast(out.zero_points, rules.type.storage) : Tensor();
  return out;
}

}  // namespace mpconvert
