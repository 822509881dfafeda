#include "passes/int8/weight_codes.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/cast.h"
#include "core/half.h"
#include "core/hash.h"
#include "core/parallel.h"

namespace mpconvert {
namespace {

constexpr float kLargestCode = 127;
constexpr float kLargestPair = 128;  // 255 x 128 fits in int16

// Channels are worked on side by side, so that the compiler can vectorize every loop across them.
constexpr int kLanes = 16;
using Lanes = std::array<float, kLanes>;

// Up to kLanes channels of one group: a row for each column.
struct Tile {
  int64_t first, count, group;
  std::vector<Lanes> weights;
};

void for_each_tile(const Tensor& floats, const WeightLayout& layout, FunctionRef<void(const Tile&)> visit) {
  const int64_t per_group = layout.channels / layout.groups, tiles = (per_group + kLanes - 1) / kLanes;
  const int64_t grain = (1 << 14) / layout.columns() + 1;
  parallel_for(layout.groups * tiles, grain, [&](int64_t begin, int64_t end) {
    Tile tile{.weights = std::vector<Lanes>(layout.columns())};
    for (int64_t index = begin; index < end; ++index) {
      tile.group = index / tiles;
      tile.first = tile.group * per_group + index % tiles * kLanes;
      tile.count = std::min<int64_t>(kLanes, per_group - index % tiles * kLanes);
      Lanes* row = tile.weights.data();
      for (int64_t outer = 0; outer < layout.outer; ++outer) {
        const float* source = floats.data<float>() + (outer * layout.channels + tile.first) * layout.inner;
        for (int64_t inner = 0; inner < layout.inner; ++inner, ++row) {
          *row = {};
          for (int64_t lane = 0; lane < tile.count; ++lane) (*row)[lane] = source[lane * layout.inner + inner];
        }
      }
      visit(tile);
    }
  });
}

void store_tile(const Tile& tile, const std::vector<Lanes>& codes, const WeightLayout& layout, int8_t* out) {
  const Lanes* row = codes.data();
  for (int64_t outer = 0; outer < layout.outer; ++outer) {
    int8_t* target = out + (outer * layout.channels + tile.first) * layout.inner;
    for (int64_t inner = 0; inner < layout.inner; ++inner, ++row) {
      for (int64_t lane = 0; lane < tile.count; ++lane) {
        target[lane * layout.inner + inner] = static_cast<int8_t>((*row)[lane]);
      }
    }
  }
}

// For each column, the one whose product the kernel adds to its own in 16 bits, or -1.
std::vector<int64_t> find_partners(const WeightLayout& layout, Pairing pairing) {
  std::vector<int64_t> partners(layout.columns(), -1);
  if (pairing == Pairing::none) return partners;
  const int64_t inputs = layout.depth / layout.taps;
  for (int64_t column = 0; column < layout.columns(); ++column) {
    const int64_t within = column % layout.depth, input = within / layout.taps, tap = within % layout.taps;
    const int64_t other = pairing == Pairing::flat ? (tap * inputs + input) ^ 1 : tap * inputs + (input ^ 1);
    if (other >= layout.depth || (pairing == Pairing::channels && (input ^ 1) >= inputs)) continue;
    partners[column] = column - within + other % inputs * layout.taps + other / inputs;
  }
  return partners;
}

// Ties to even, for magnitudes below 2^22. Unlike nearbyint, it vectorizes on every x86.
float round_small(float value) {
  constexpr float kShift = 0x1.8p23F;
  return value + kShift - kShift;
}

// Rounds one column. The first of a pair gives up half of what the two exceed their limit by; the second takes the
// room that is left.
Lanes round_column(Lanes wanted, int64_t column, int64_t partner, const Tile& tile, const Lanes& inverse,
                   const std::vector<Lanes>& codes) {
  if (partner > column) {
    const Lanes other = tile.weights[partner];
    for (int lane = 0; lane < kLanes; ++lane) {
      const float sum = wanted[lane] + other[lane] * inverse[lane];
      wanted[lane] -= (sum - std::min(std::max(sum, -kLargestPair), kLargestPair)) / 2;
    }
  } else if (partner >= 0) {
    const Lanes taken = codes[partner];
    for (int lane = 0; lane < kLanes; ++lane) {
      wanted[lane] = std::min(std::max(wanted[lane], -kLargestPair - taken[lane]), kLargestPair - taken[lane]);
    }
  }
  for (float& code : wanted) code = round_small(std::min(std::max(code, -kLargestCode), kLargestCode));
  return wanted;
}

Lanes inverted(Lanes scales) {
  for (float& scale : scales) scale = 1 / scale;
  return scales;
}

Lanes lanes_of(const std::vector<float>& scales, const Tile& tile) {
  Lanes lanes;
  lanes.fill(1);
  for (int64_t lane = 0; lane < tile.count; ++lane) lanes[lane] = scales[(tile.first + lane) % scales.size()];
  return lanes;
}

void round_nearest(const Tile& tile, const Lanes& scales, const std::vector<int64_t>& partners,
                   std::vector<Lanes>& codes) {
  const Lanes inverse = inverted(scales);
  for (size_t column = 0; column < codes.size(); ++column) {
    Lanes wanted = tile.weights[column];
    for (int lane = 0; lane < kLanes; ++lane) wanted[lane] *= inverse[lane];
    codes[column] = round_column(wanted, static_cast<int64_t>(column), partners[column], tile, inverse, codes);
  }
}

struct Limits {
  std::vector<float> full, guarded;  // the least scales that clip no weight, and no pair either
  bool finite = true;
};

Limits find_limits(const Tensor& floats, const WeightLayout& layout, const std::vector<int64_t>& partners,
                   bool per_channel) {
  Limits limits{std::vector<float>(layout.channels), std::vector<float>(layout.channels)};
  std::vector<float> poison(layout.channels);
  for_each_tile(floats, layout, [&](const Tile& tile) {
    Lanes single{}, pair{}, zero_if_finite{};
    for (size_t column = 0; column < partners.size(); ++column) {
      const Lanes own = tile.weights[column], other = partners[column] < 0 ? Lanes{} : tile.weights[partners[column]];
      for (int lane = 0; lane < kLanes; ++lane) {
        single[lane] = std::max(single[lane], std::abs(own[lane]));
        pair[lane] = std::max(pair[lane], std::abs(own[lane] + other[lane]));
        zero_if_finite[lane] += (own[lane] + other[lane]) * 0;
      }
    }
    for (int64_t lane = 0; lane < tile.count; ++lane) {
      limits.full[tile.first + lane] = single[lane] / kLargestCode;
      limits.guarded[tile.first + lane] = std::max(single[lane] / kLargestCode, pair[lane] / kLargestPair);
      poison[tile.first + lane] = zero_if_finite[lane];
    }
  });
  limits.finite = std::all_of(poison.begin(), poison.end(), [](float sum) { return sum == 0; });
  if (!per_channel) {
    for (std::vector<float>* scales : {&limits.full, &limits.guarded}) {
      *scales = {*std::max_element(scales->begin(), scales->end())};
    }
  }
  return limits;
}

// The least that each scale may be. An all-zero channel gets a small share of the largest scale, so that its bias is
// as fine as the others'.
std::vector<float> find_floors(const std::vector<float>& scales, const CodeRules& rules) {
  const float largest = *std::max_element(scales.begin(), scales.end());
  std::vector<float> floors(scales.size());
  for (size_t index = 0; index < scales.size(); ++index) {
    floors[index] = scales[index] > 0 ? 1e-20F : std::max(largest > 0 ? largest : 1, 1e-15F) / 1024;
  }
  for (size_t channel = 0; channel < rules.least_scales.size(); ++channel) {
    float& floor = floors[channel % floors.size()];
    floor = std::max(floor, rules.least_scales[channel]);
  }
  return floors;
}

std::vector<float> legal_scales(std::vector<float> scales, const CodeRules& rules) {
  const std::vector<float> floors = find_floors(scales, rules);
  for (size_t index = 0; index < scales.size(); ++index) {
    scales[index] = representable_scale(std::max(scales[index], floors[index]), rules.scale_dtype);
  }
  return scales;
}

// Rounding noise grows with the square of the scale.
std::optional<double> saturation_loss_db(const Limits& limits, const std::vector<float>& scales, Pairing pairing) {
  if (pairing == Pairing::none) return std::nullopt;
  double full = 0, used = 0;
  for (size_t index = 0; index < scales.size(); ++index) {
    full += std::pow(limits.full[index], 2);
    used += std::pow(std::min(scales[index], limits.guarded[index]), 2);
  }
  return used > full ? 10 * std::log10(used / full) : 0;
}

// Factors H = (I + U) D (I + U)^T, with U strictly upper triangular. Returns D on the diagonal and U^T below it: row k
// says how much of each earlier column's error column k takes on.
std::vector<float> feedback_matrix(const std::vector<float>& products, int64_t rows, float input_noise) {
  const auto size = static_cast<int64_t>(std::lround(std::sqrt(products.size())));
  // The fewer rows were seen, the less their correlations are trusted.
  const double shrinkage = 0.0005 + 0.1 * static_cast<double>(size) / static_cast<double>(rows);
  double mean = 0;
  for (int64_t k = 0; k < size; ++k) mean += products[k * size + k] / static_cast<double>(size);
  std::vector<double> lower(size * size);
  for (int64_t k = 0; k < size; ++k) {
    for (int64_t j = 0; j <= k; ++j) lower[k * size + j] = products[j * size + k];
    lower[k * size + k] += shrinkage * (lower[k * size + k] + 0.1 * mean) + input_noise + 1e-30;
  }
  std::vector<float> feedback(size * size);
  for (int64_t k = size - 1; k >= 0; --k) {
    const double* row = &lower[k * size];
    feedback[k * size + k] = static_cast<float>(row[k]);
    if (!(row[k] > 0) || !std::isfinite(row[k])) continue;
    for (int64_t i = 0; i < k; ++i) {
      const double share = row[i] / row[k];
      feedback[k * size + i] = static_cast<float>(share);
      double* target = &lower[i * size];
      for (int64_t j = 0; j <= i; ++j) target[j] -= share * row[j];
    }
  }
  return feedback;
}

// Rounds with error feedback inside each block, or without if `feed_back` is false. Returns each channel's expected
// squared error in the output.
Lanes round_fitted(const Tile& tile, const Lanes& scales, const std::vector<int64_t>& partners,
                   std::span<const std::vector<float>> blocks, bool feed_back, std::vector<Lanes>& codes) {
  const Lanes inverse = inverted(scales);
  Lanes loss{};
  std::vector<Lanes> errors;
  int64_t column = 0;
  for (const std::vector<float>& feedback : blocks) {
    const auto size = static_cast<int64_t>(std::lround(std::sqrt(feedback.size())));
    errors.resize(size);
    for (int64_t k = 0; k < size; ++k, ++column) {
      Lanes exact = tile.weights[column];
      for (int lane = 0; lane < kLanes; ++lane) exact[lane] *= inverse[lane];
      Lanes wanted = exact;
      const float* shares = &feedback[k * size];
      for (int64_t j = 0; feed_back && j < k; ++j) {
#pragma GCC unroll 16
        for (int lane = 0; lane < kLanes; ++lane) wanted[lane] += shares[j] * errors[j][lane];
      }
      const Lanes code = codes[column] = round_column(wanted, column, partners[column], tile, inverse, codes);
      const float importance = shares[k];
      for (int lane = 0; lane < kLanes; ++lane) {
        loss[lane] += importance * (wanted[lane] - code[lane]) * (wanted[lane] - code[lane]);
        exact[lane] -= code[lane];
      }
      errors[k] = exact;
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) loss[lane] *= scales[lane] * scales[lane];
  return loss;
}

Tensor load_floats(const Weight& weight) { return cast(weight.load(), DType::fp32); }

}  // namespace

float representable_scale(float scale, DType dtype) {
  if (!is_half(dtype)) return scale;
  const uint16_t bits = encode_half(dtype, std::min(scale, static_cast<float>(info(dtype).highest)));
  const float nearest = decode_half(dtype, bits);
  return (nearest >= scale && bits != 0) || nearest == info(dtype).highest ? nearest : decode_half(dtype, bits + 1);
}

std::optional<Int8Tuning> nearest_codes(const WeightOperand& weight, const CodeRules& rules) {
  const Weight source = *weight.constant->constant;
  const WeightLayout layout = weight.layout;
  const Limits limits =
      find_limits(load_floats(source), layout, find_partners(layout, rules.pairing), rules.per_channel);
  if (!limits.finite) return std::nullopt;
  const std::vector<float> scales = legal_scales(limits.guarded, rules);
  const auto produce = [source, layout, scales, pairing = rules.pairing] {
    const std::vector<int64_t> partners = find_partners(layout, pairing);
    Tensor result(DType::int8, source.shape());
    for_each_tile(load_floats(source), layout, [&](const Tile& tile) {
      std::vector<Lanes> codes(partners.size());
      round_nearest(tile, lanes_of(scales, tile), partners, codes);
      store_tile(tile, codes, layout, result.mutable_data<int8_t>());
    });
    return result;
  };
  uint64_t id = mix(source.id(), {reinterpret_cast<const char*>(scales.data()), scales.size() * sizeof(float)});
  for (const int64_t setting : {layout.inner, layout.depth, layout.taps, static_cast<int64_t>(rules.pairing)}) {
    id = mix(id, static_cast<uint64_t>(setting));
  }
  return Int8Tuning{.codes = Weight::deferred(DType::int8, source.shape(), produce, id),
                    .scales = scales,
                    .saturation_loss_db = saturation_loss_db(limits, scales, rules.pairing)};
}

Int8Tuning fitted_codes(const WeightOperand& weight, const CodeRules& rules, const InputMoments& moments,
                        float input_noise) {
  const WeightLayout& layout = weight.layout;
  const Tensor floats = load_floats(*weight.constant->constant);
  const std::vector<int64_t> partners = find_partners(layout, rules.pairing);
  const Limits limits = find_limits(floats, layout, partners, rules.per_channel);
  const std::vector<float> widest = legal_scales(limits.guarded, rules), floors = find_floors(limits.guarded, rules);
  std::vector<std::vector<float>> feedback(moments.products.size());
  parallel_tasks(static_cast<int64_t>(feedback.size()), [&](int64_t block) {
    feedback[block] = feedback_matrix(moments.products[block], moments.rows, input_noise);
  });

  // Small weights can afford to try many scales, each with the full rounding.
  const bool small = floats.size() * std::min(moments.block, layout.columns()) <= 1 << 24;
  const int trials = !rules.per_channel ? 0 : layout.columns() <= 64 ? 32 : small ? 12 : 5;
  constexpr float kMostShrink = 0.25F;

  std::vector<float> scales = widest;
  Tensor result(DType::int8, floats.shape());
  const size_t blocks_per_group = feedback.size() / layout.groups;
  for_each_tile(floats, layout, [&](const Tile& tile) {
    const auto blocks = std::span(feedback).subspan(tile.group * blocks_per_group, blocks_per_group);
    const Lanes upper = lanes_of(widest, tile), lower = lanes_of(floors, tile);
    std::vector<Lanes> codes(partners.size());
    Lanes best = upper, least_loss;
    least_loss.fill(INFINITY);
    for (int trial = 0; trial < trials; ++trial) {
      const float factor = 1 - kMostShrink * static_cast<float>(trial) / static_cast<float>(trials);
      Lanes candidate;
      for (int lane = 0; lane < kLanes; ++lane) {
        candidate[lane] = representable_scale(std::max(upper[lane] * factor, lower[lane]), rules.scale_dtype);
      }
      const Lanes loss = round_fitted(tile, candidate, partners, blocks, small, codes);
      for (int lane = 0; lane < kLanes; ++lane) {
        if (!(loss[lane] < least_loss[lane])) continue;
        least_loss[lane] = loss[lane];
        best[lane] = candidate[lane];
      }
    }
    round_fitted(tile, best, partners, blocks, true, codes);
    store_tile(tile, codes, layout, result.mutable_data<int8_t>());
    if (rules.per_channel) std::copy_n(best.begin(), tile.count, scales.begin() + tile.first);
  });
  return {.codes = result, .scales = scales, .saturation_loss_db = saturation_loss_db(limits, scales, rules.pairing)};
}

std::vector<float> mean_output_error(const WeightOperand& weight, const Int8Tuning& tuning,
                                     const std::vector<float>& input_means) {
  const WeightLayout& layout = weight.layout;
  const Tensor floats = load_floats(*weight.constant->constant), codes = tuning.codes.load();
  const float* exact = floats.data<float>();
  const int8_t* code = codes.data<int8_t>();
  const int64_t per_group = layout.channels / layout.groups;
  std::vector<float> errors(layout.channels), scales(layout.channels);
  for (size_t channel = 0; channel < scales.size(); ++channel)
    scales[channel] = tuning.scales[channel % tuning.scales.size()];
  for (int64_t outer = 0; outer < layout.outer; ++outer) {
    for (int64_t group = 0; group < layout.groups; ++group) {
      const float* means = &input_means[group * layout.columns() + outer * layout.inner];
      for (int64_t channel = group * per_group; channel < (group + 1) * per_group; ++channel) {
        float sum = 0;
        for (int64_t inner = 0; inner < layout.inner; ++inner) {
          sum += (*exact++ - scales[channel] * static_cast<float>(*code++)) * means[inner];
        }
        errors[channel] += sum;
      }
    }
  }
  return errors;
}

}  // namespace mpconvert
