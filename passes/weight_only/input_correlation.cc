#include "passes/weight_only/input_correlation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/gemm.h"

namespace mpconvert {
namespace {

constexpr int64_t kWidestSegment = 4096, kRowsAtOnce = 256, kPanel = InputCorrelation::kPanel;

int64_t segment_count(int64_t depth) { return (depth - 1) / kWidestSegment + 1; }
int64_t segment_start(int64_t depth, int64_t index) { return depth * index / segment_count(depth); }
int64_t segment_size(int64_t depth, int64_t index) {
  return segment_start(depth, index + 1) - segment_start(depth, index);
}

// Columns [first, first + count) of a row-major matrix.
std::vector<float> columns_of(const float* matrix, int64_t rows, int64_t width, int64_t first, int64_t count) {
  std::vector<float> part(rows * count);
  for (int64_t row = 0; row < rows; ++row) std::copy_n(matrix + row * width + first, count, &part[row * count]);
  return part;
}

// Turns a symmetric matrix with a unit diagonal into U, above the diagonal. No pivot is truly below `least_pivot`.
void cholesky(std::vector<float>& matrix, int64_t size, float least_pivot) {
  for (int64_t start = 0; start < size; start += kPanel) {
    const int64_t count = std::min(kPanel, size - start);
    if (start > 0) {
      const std::vector<float> above = columns_of(matrix.data(), start, size, start, count);
      gemm(true, false, count, size, start, -1, above.data(), matrix.data(), 1, &matrix[start * size]);
    }
    for (int64_t i = start; i < start + count; ++i) {
      float* row = &matrix[i * size];
      for (int64_t earlier = start; earlier < i; ++earlier) {
        const float* other = &matrix[earlier * size];
        const float factor = other[i];
        for (int64_t j = i; j < size; ++j) row[j] -= factor * other[j];
      }
      const float pivot = std::sqrt(std::max(row[i], least_pivot));
      std::fill(row, row + i, 0.0F);
      for (int64_t j = i; j < size; ++j) row[j] /= pivot;
      row[i] = pivot;
    }
  }
}

// `energy` is the diagonal of `product`, kept above zero. `trust` shrinks the correlations.
InputCorrelation::Segment make_segment(const std::vector<float>& product, std::span<const float> energy, int64_t first,
                                       float trust) {
  const auto size = static_cast<int64_t>(energy.size());
  InputCorrelation::Segment segment{std::vector<int64_t>(size)};
  std::vector<int64_t>& order = segment.order;
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return energy[a] < energy[b]; });
  std::vector<float> norms, matrix(size * size);
  for (const int64_t input : order) norms.push_back(std::sqrt(energy[input]));
  for (int64_t i = 0; i < size; ++i) {
    matrix[i * size + i] = 1;
    for (int64_t j = i + 1; j < size; ++j) {
      matrix[i * size + j] = trust * product[order[i] * size + order[j]] / (norms[i] * norms[j]);
    }
  }
  cholesky(matrix, size, 1 - trust);

  for (int64_t start = 0; start < size; start += kPanel) {
    const int64_t end = std::min(start + kPanel, size);
    std::vector<float>& panel = segment.panels.emplace_back();
    panel.reserve((end - start) * (size - start));
    for (const auto& [from, to] : {std::pair(start, end), std::pair(end, size)}) {
      for (int64_t i = start; i < end; ++i) {
        const float inverse = 1 / (matrix[i * size + i] * norms[i]);
        for (int64_t j = from; j < to; ++j) panel.push_back(matrix[i * size + j] * norms[j] * inverse);
      }
    }
  }
  for (int64_t& input : order) input += first;
  return segment;
}

}  // namespace

InputCorrelation::InputCorrelation(int64_t depth) : depth_(depth) {
  for (int64_t i = 0; i < segment_count(depth); ++i) {
    products_.emplace_back(segment_size(depth, i) * segment_size(depth, i));
  }
}

size_t InputCorrelation::bytes_needed(int64_t depth) {
  return sizeof(float) * depth * (segment_size(depth, 0) + 2 * kRowsAtOnce);
}

void InputCorrelation::add(const Tensor& inputs) {
  const auto values = inputs.values<float>();
  for (auto row = values.begin(); row != values.end(); row += depth_) {
    pending_.insert(pending_.end(), row, row + depth_);
    if (++row_count_ % kRowsAtOnce == 0) flush();
  }
}

void InputCorrelation::flush() {
  const int64_t rows = static_cast<int64_t>(pending_.size()) / depth_;
  for (int64_t i = 0; rows > 0 && i < segment_count(depth_); ++i) {
    const int64_t size = segment_size(depth_, i);
    const std::vector<float> part = columns_of(pending_.data(), rows, depth_, segment_start(depth_, i), size);
    gemm(true, false, size, size, rows, 1, part.data(), part.data(), 1, products_[i].data());
  }
  pending_.clear();
}

bool InputCorrelation::factorize() {
  flush();
  std::vector<float> energy;
  for (int64_t i = 0; i < segment_count(depth_); ++i) {
    const int64_t size = segment_size(depth_, i);
    for (int64_t j = 0; j < size; ++j) energy.push_back(products_[i][j * size + j]);
  }
  const auto average = static_cast<float>(std::accumulate(energy.begin(), energy.end(), 0.0) / depth_);
  if (!std::isnormal(average * 1e-6F)) return false;
  // An input that the samples left at zero may be used by others, the more likely the fewer they were.
  const float floor = average * std::max(1e-3F, 1 / static_cast<float>(row_count_));
  for (float& entry : energy) importance_.push_back((entry += floor) / average);

  for (int64_t i = 0; i < segment_count(depth_); ++i) {
    const int64_t first = segment_start(depth_, i), size = segment_size(depth_, i);
    // With few rows for each input, much of the correlation is chance, and fitting it would hurt on other data.
    const float doubt = static_cast<float>(size) / static_cast<float>(size + 4 * row_count_);
    const float trust = 1 - std::max(doubt, 0.01F);
    segments_.push_back(
        make_segment(std::exchange(products_[i], {}), std::span(energy).subspan(first, size), first, trust));
  }
  return true;
}

}  // namespace mpconvert
