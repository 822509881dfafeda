#include "validation/class_scores.h"

#include <algorithm>
#include <cmath>

#include "core/axis_view.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "validation/class_scores.cc"
#include "core/simd.h"
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// This one must follow them.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace mpconvert::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// The position of the first of the largest elements.
int64_t find_top(const float* row, int64_t count) {
  const hn::ScalableTag<float> floats;
  const auto lanes = static_cast<int64_t>(hn::Lanes(floats));
  const auto first = hn::Set(floats, *row);
  auto tops = first;
  for (int64_t i = 0; i < count; i += lanes) {
    tops = hn::Max(tops, hn::LoadNOr(first, floats, row + i, static_cast<size_t>(std::min(lanes, count - i))));
  }
  return (std::find(row, row + count, hn::ReduceMax(floats, tops)) - row) % count;  // a NaN is never found
}

// The KL divergence between the softmaxes of two rows, given their largest elements. In doubles, because it is a small
// difference of logarithms.
double softmax_divergence(const float* expected, const float* actual, int64_t count, float expected_top,
                          float actual_top) {
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> floats;
  const auto lanes = static_cast<int64_t>(hn::Lanes(doubles));
  const auto lowest = hn::Set(doubles, -700);  // keeps masks from making 0 times infinity
  auto expected_sum = hn::Zero(doubles), actual_sum = expected_sum, weighted = expected_sum;
  for (int64_t i = 0; i < count; i += lanes) {
    const auto rest = static_cast<size_t>(std::min(lanes, count - i));
    const auto wanted = hn::PromoteTo(doubles, hn::LoadN(floats, expected + i, rest));
    const auto found = hn::PromoteTo(doubles, hn::LoadN(floats, actual + i, rest));
    const auto inside = hn::FirstN(doubles, rest);
    const auto p = hn::IfThenElse(inside, hn::Max(hn::Sub(wanted, hn::Set(doubles, expected_top)), lowest), lowest);
    const auto q = hn::IfThenElse(inside, hn::Max(hn::Sub(found, hn::Set(doubles, actual_top)), lowest), lowest);
    const auto weight = hn::Exp(doubles, p);
    expected_sum = hn::Add(expected_sum, weight);
    actual_sum = hn::Add(actual_sum, hn::Exp(doubles, q));
    weighted = hn::MulAdd(weight, hn::Sub(p, q), weighted);
  }
  const double total = hn::ReduceSum(doubles, expected_sum);
  return hn::ReduceSum(doubles, weighted) / total + std::log(hn::ReduceSum(doubles, actual_sum) / total);
}

}  // namespace mpconvert::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mpconvert {
namespace {

HWY_EXPORT(find_top);
HWY_EXPORT(softmax_divergence);

// Probabilities that were rounded to zero count as this, so that the divergence stays finite.
constexpr double kLeastProbability = 1e-12;
// Bounds the memory of the rows' results, and gives each thread enough elements to be worth waking it.
constexpr int64_t kRowsAtOnce = 1 << 12, kElementsPerTask = 1 << 15;
// A row of probabilities that sums to 1 within fp16's rounding is a softmax, not independent sigmoids.
constexpr double kSoftmaxTolerance = 1e-3;

struct RowResult {
  Power centred;
  double kl = 0;
  int64_t expected_class = 0, actual_class = 0;
};

double divergence_term(double p, double q) { return p > 0 ? p * std::log(p / std::max(q, kLeastProbability)) : 0; }

double probability_divergence(const float* expected, const float* actual, int64_t count) {
  double expected_sum = 0, actual_sum = 0, divergence = 0;
  for (int64_t i = 0; i < count; ++i) expected_sum += expected[i], actual_sum += std::max(actual[i], 0.0F);
  actual_sum = std::max(actual_sum, kLeastProbability);
  const bool exclusive = count > 1 && std::abs(expected_sum - 1) < kSoftmaxTolerance;
  for (int64_t i = 0; i < count; ++i) {
    divergence += exclusive ? divergence_term(expected[i] / expected_sum, actual[i] / actual_sum)
                            : divergence_term(expected[i], actual[i]) + divergence_term(1 - expected[i], 1 - actual[i]);
  }
  return divergence;
}

RowResult compare_row(OutputRole::Kind kind, const float* expected, const float* actual, int64_t count) {
  const bool probabilities = kind == OutputRole::Kind::probabilities;
  if (count == 1 && !probabilities) {  // a lone logit decides between two classes
    const float wanted[] = {0, *expected}, found[] = {0, *actual};
    return compare_row(OutputRole::Kind::quantity, wanted, found, 2);
  }
  RowResult row;
  row.expected_class = count == 1 ? *expected > 0.5F : HWY_DYNAMIC_DISPATCH(find_top)(expected, count);
  row.actual_class = count == 1 ? *actual > 0.5F : HWY_DYNAMIC_DISPATCH(find_top)(actual, count);
  row.kl = probabilities ? probability_divergence(expected, actual, count)
                         : HWY_DYNAMIC_DISPATCH(softmax_divergence)(
                               expected, actual, count, expected[row.expected_class], actual[row.actual_class]);
  row.kl = std::isfinite(row.kl) ? std::max(row.kl, 0.0) : 0;  // non-finite values have a check of their own
  if (kind == OutputRole::Kind::logits) {
    const ErrorSums sums = sum_errors(expected, actual, count);
    const auto n = static_cast<double>(std::max<uint64_t>(sums.count, 1));
    row.centred = {std::max(sums.power.signal - sums.expected_sum * sums.expected_sum / n, 0.0),
                   std::max(sums.power.noise - sums.error_sum * sums.error_sum / n, 0.0)};
  }
  return row;
}

// The row's elements: in place if they are adjacent, else gathered into `scratch`.
const float* row_of(const Tensor& tensor, const AxisView& view, int64_t row, std::vector<float>& scratch) {
  const float* first = tensor.data<float>() + row / view.inner * view.length * view.inner + row % view.inner;
  if (view.inner == 1) return first;
  scratch.resize(view.length);
  for (int64_t i = 0; i < view.length; ++i) scratch[i] = first[i * view.inner];
  return scratch.data();
}

}  // namespace

void compare_class_scores(const OutputRole& role, const Tensor& expected, const Tensor& actual,
                          const std::vector<int64_t>& labels, OutputErrors& errors) {
  if (expected.size() == 0) return;
  const AxisView view(expected.shape(), role.class_axis);
  const int64_t row_count = view.outer * view.inner;
  const bool labelled = static_cast<int64_t>(labels.size()) == row_count;
  errors.labels.classes = std::max<int64_t>(view.length, 2);
  std::vector<RowResult> rows;
  for (int64_t first = 0; first < row_count; first += kRowsAtOnce) {
    rows.resize(std::min(kRowsAtOnce, row_count - first));
    parallel_for(static_cast<int64_t>(rows.size()), kElementsPerTask / view.length, [&](int64_t begin, int64_t end) {
      std::vector<float> wanted, found;
      for (int64_t row = begin; row < end; ++row) {
        rows[row] = compare_row(role.kind, row_of(expected, view, first + row, wanted),
                                row_of(actual, view, first + row, found), view.length);
      }
    });
    for (size_t index = 0; index < rows.size(); ++index) {
      const RowResult& row = rows[index];
      errors.centred.add(row.centred);
      errors.kl.add(row.kl);
      errors.agreement.add(row.expected_class == row.actual_class);
      if (labelled) errors.add_label(labels[first + index], row.expected_class, row.actual_class);
    }
  }
}

}  // namespace mpconvert
#endif
