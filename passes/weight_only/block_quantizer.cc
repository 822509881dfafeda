#include "passes/weight_only/block_quantizer.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/cast.h"
#include "core/parallel.h"
#include "kernels/gemm.h"
#include "passes/weight_only/input_correlation.h"

namespace mpconvert {
namespace {

// Columns are independent, so all work goes across a tile of them, in loops of fixed length that compile to SIMD.
constexpr int64_t kTile = 64;
using Row = std::array<float, kTile>;

struct Limits {
  float lowest, highest;

  // To nearest: a sum of this size has no fraction bits.
  float round(float value) const {
    const float rounded = (value + 0x1.8p23F) - 0x1.8p23F;
    const float raised = rounded > lowest ? rounded : lowest;
    return raised < highest ? raised : highest;
  }
};

// The scale and zero point of one block in each column of a tile.
struct Grids {
  Row scale, inverse, zero_point;

  // Over `shrink` times each block's range.
  Grids(const Row& min, const Row& max, float shrink, Limits limits, bool symmetric) {
    for (int64_t c = 0; c < kTile; ++c) {
      const float step = symmetric
                             ? std::max(max[c] / limits.highest, min[c] / limits.lowest)
                             : max[c] / (limits.highest - limits.lowest) - min[c] / (limits.highest - limits.lowest);
      scale[c] = std::max(step * shrink, 1e-30F);
      inverse[c] = 1 / scale[c];
      zero_point[c] = symmetric ? 0 : limits.round(limits.lowest - min[c] * shrink * inverse[c]);
    }
  }

  Row codes(const Row& values, Limits limits) const {
    Row result;
    for (int64_t c = 0; c < kTile; ++c) result[c] = limits.round(values[c] * inverse[c] + zero_point[c]);
    return result;
  }
  Row errors(const Row& values, const Row& codes) const {
    Row result;
    for (int64_t c = 0; c < kTile; ++c) result[c] = values[c] - (codes[c] - zero_point[c]) * scale[c];
    return result;
  }
};

class Tile {
 public:
  Tile(const float* weights, const MatrixLayout& layout, const BlockFormat& format, int64_t first_column)
      : layout_(layout),
        format_(format),
        limits_{format.dtype == DType::int4 ? -8.0F : -127.0F, format.dtype == DType::int4 ? 7.0F : 127.0F},
        first_column_(first_column),
        width_(std::min(kTile, layout.columns - first_column)),
        rows_(layout.depth) {
    for (int64_t k = 0; k < layout.depth; ++k) {
      for (int64_t c = 0; c < width_; ++c) rows_[k][c] = weights[offset(layout.source_by_column, layout.depth, k, c)];
    }
  }

  // `importance` has a factor for each row's squared error.
  void choose_grids(std::span<const float> importance) {
    for (int64_t start = 0; start < layout_.depth; start += format_.block_size) {
      const int64_t count = std::min(format_.block_size, layout_.depth - start);
      grids_.push_back(best_grids(std::span(rows_).subspan(start, count), importance.subspan(start, count)));
    }
  }

  void round_to_nearest() {
    for (int64_t k = 0; k < layout_.depth; ++k) rows_[k] = grids_of(k).codes(rows_[k], limits_);
  }

  // From the segment's last position to its first, each row takes on the errors of those before it, by `feedback`.
  void round_with_feedback(const InputCorrelation::Segment& segment) {
    constexpr int64_t kPanel = InputCorrelation::kPanel;
    const auto size = static_cast<int64_t>(segment.order.size());
    std::vector<Row> errors(size);
    for (int64_t start = (size - 1) / kPanel * kPanel; start >= 0; start -= kPanel) {
      const int64_t count = std::min(kPanel, size - start), end = start + count;
      const float* feedback = segment.panels[start / kPanel].data();
      std::array<Row, kPanel> shifts{};
      if (end < size) {
        gemm(false, false, count, kTile, size - end, 1, feedback + count * count, errors[end].data(), 0,
             shifts[0].data());
      }
      for (int64_t i = count - 1; i >= 0; --i) {
        const int64_t k = segment.order[start + i];
        Row target;
        for (int64_t c = 0; c < kTile; ++c) target[c] = rows_[k][c] + shifts[i][c];
        for (int64_t j = i + 1; j < count; ++j) {
          const float factor = feedback[i * count + j];
          for (int64_t c = 0; c < kTile; ++c) target[c] += factor * errors[start + j][c];
        }
        const Row codes = grids_of(k).codes(target, limits_);
        errors[start + i] = grids_of(k).errors(rows_[k], codes);
        rows_[k] = codes;
      }
    }
  }

  // Integers are written as int8.
  void store(BlockTensors& out) const {
    int8_t *codes = out.codes.mutable_data<int8_t>(), *zero_points = out.zero_points.mutable_data<int8_t>();
    float* scales = out.scales.mutable_data<float>();
    for (int64_t k = 0; k < layout_.depth; ++k) {
      for (int64_t c = 0; c < width_; ++c) {
        codes[offset(layout_.stored_by_column, layout_.depth, k, c)] = static_cast<int8_t>(rows_[k][c]);
      }
    }
    const auto blocks = static_cast<int64_t>(grids_.size());
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t c = 0; c < width_; ++c) {
        const int64_t at = offset(layout_.stored_by_column, blocks, block, c);
        scales[at] = grids_[block].scale[c];
        zero_points[at] = static_cast<int8_t>(grids_[block].zero_point[c]);
      }
    }
  }

 private:
  int64_t offset(bool by_column, int64_t rows, int64_t row, int64_t c) const {
    return by_column ? (first_column_ + c) * rows + row : row * layout_.columns + first_column_ + c;
  }
  const Grids& grids_of(int64_t k) const { return grids_[k / format_.block_size]; }

  Grids best_grids(std::span<const Row> block, std::span<const float> importance) const {
    Row min{}, max{};
    for (const Row& row : block) {
      for (int64_t c = 0; c < kTile; ++c) {
        min[c] = row[c] < min[c] ? row[c] : min[c];
        max[c] = row[c] > max[c] ? row[c] : max[c];
      }
    }
    Grids best(min, max, 1, limits_, format_.symmetric);
    Row least;
    least.fill(INFINITY);
    // Each step narrows the grid by 3/8 of a level.
    const int steps = format_.dtype == DType::int4 ? 12 : 4;
    for (int step = 0; step < steps; ++step) {
      const float shrink = 1 + 0.375F * static_cast<float>(1 - step) / (limits_.highest - limits_.lowest);
      const Grids grids(min, max, shrink, limits_, format_.symmetric);
      Row loss{};
      for (size_t k = 0; k < block.size(); ++k) {
        const Row errors = grids.errors(block[k], grids.codes(block[k], limits_));
        for (int64_t c = 0; c < kTile; ++c) loss[c] += importance[k] * errors[c] * errors[c];
      }
      for (int64_t c = 0; c < kTile; ++c) {
        if (!(loss[c] < least[c])) continue;
        least[c] = loss[c];
        best.scale[c] = grids.scale[c];
        best.inverse[c] = grids.inverse[c];
        best.zero_point[c] = grids.zero_point[c];
      }
    }
    return best;
  }

  const MatrixLayout& layout_;
  const BlockFormat& format_;
  Limits limits_;
  int64_t first_column_, width_;
  std::vector<Row> rows_;  // weights, until rounding replaces them with their codes
  std::vector<Grids> grids_;
};

}  // namespace

BlockTensors quantize_blocks(const Tensor& weights, const MatrixLayout& layout, const BlockFormat& format,
                             std::vector<float> importance, const InputCorrelation* inputs) {
  const Shape per_block = layout.stored_shape(layout.blocks(format));
  BlockTensors out{Tensor(DType::int8, layout.stored_shape(layout.depth)), Tensor(DType::fp32, per_block),
                   Tensor(DType::int8, per_block)};
  importance.resize(layout.depth, 1);
  parallel_tasks((layout.columns - 1) / kTile + 1, [&](int64_t index) {
    Tile tile(weights.data<float>(), layout, format, index * kTile);
    tile.choose_grids(importance);
    if (inputs) {
      for (const InputCorrelation::Segment& segment : inputs->segments()) tile.round_with_feedback(segment);
    } else {
      tile.round_to_nearest();
    }
    tile.store(out);
  });
  out.codes = cast(out.codes, format.dtype);
  out.zero_points = format.symmetric ? Tensor() : cast(out.zero_points, format.dtype);
  return out;
}

}  // namespace mpconvert
