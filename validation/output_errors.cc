#include "validation/output_errors.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/cast.h"
#include "core/text.h"
#include "data/sample_set.h"
#include "validation/class_scores.h"
#include "validation/match_items.h"
#include "validation/metrics/ranking.h"
#include "validation/pair_rows.h"

namespace mpconvert {
namespace {

std::vector<Tensor> tensors_of(const Datum& datum) {
  if (datum.sequence) return *datum.sequence;
  return datum.empty() ? std::vector<Tensor>{} : std::vector{datum.tensor};
}

void compare_identifiers(const Tensor& expected, const Tensor& actual, const std::vector<int64_t>& labels,
                         OutputErrors& errors) {
  const auto wanted = expected.values<int64_t>(), found = actual.values<int64_t>();
  for (size_t i = 0; i < wanted.size(); ++i) {
    errors.matched.add(wanted[i] == found[i]);
    if (labels.size() == wanted.size()) errors.add_label(labels[i], wanted[i], found[i]);
  }
}

// A row counts if it has a partner with the same identifiers.
void compare_paired_identifiers(const RowPairs& pairs, const Tensor& expected, const Tensor& aligned,
                                OutputErrors& errors) {
  errors.matched.add(pairs.matched.total, pairs.matched.count);
  const int64_t rows = std::ssize(pairs.same), width = rows > 0 ? expected.size() / rows : 0;
  for (int64_t row = 0; row < rows && errors.matched.total > 0; ++row) {
    errors.matched.total -= !std::ranges::equal(expected.values<int64_t>().subspan(row * width, width),
                                                aligned.values<int64_t>().subspan(row * width, width));
  }
}

void compare_tensors(const OutputRole& role, const PartLayout& layout, Tensor expected, Tensor actual,
                     const SampleFacts& sample, const RowPairs* pairs, OutputErrors& errors) {
  const std::vector<int64_t>& labels = sample.labels;
  const bool identifiers = role.kind == OutputRole::Kind::identifiers;
  for (Tensor* side : {&expected, &actual}) {
    // Equal strings have equal keys.
    if (side->dtype() == DType::string)
      *side = Tensor::copy_of(DType::int64, side->shape(), side->bytes(), side->byte_size());
  }
  expected = cast(expected, identifiers ? DType::int64 : DType::fp32);
  actual = cast(actual, expected.dtype());
  const auto is_zero = [](auto element) { return element == 0; };
  errors.is_blank &= identifiers ? std::ranges::all_of(expected.values<int64_t>(), is_zero)
                                 : std::ranges::all_of(expected.values<float>(), is_zero);
  errors.is_void |= !identifiers && holds_nothing_finite(expected);
  // A row that became another item is a flip to the sums of errors. The task's metrics see it against what is left.
  const Tensor nearest = pairs ? in_expected_order(role, pairs->nearest, expected, actual) : actual;
  errors.ranked = ranked_rows({role, expected, nearest, sample.integer_inputs}, sample.queries);
  for (size_t index = 0; index < role.tallied.size(); ++index) {
    const Metric& metric = *role.tallied[index];
    const Tally tally =
        metric.tally({role, expected, metric.takes_any_length ? actual : nearest, sample.integer_inputs});
    errors.tallies[index].add(tally.total, tally.count);
  }
  if (pairs) {
    actual = in_expected_order(role, pairs->same, expected, actual);
    if (identifiers) return compare_paired_identifiers(*pairs, expected, actual, errors);
    errors.matched.add(pairs->matched.total, pairs->matched.count);
  } else if (role.is_unordered() || expected.shape() != actual.shape()) {
    const std::optional<MatchedItems> items = match_items(role, expected, actual);
    if (!items) {
      errors.fault = cat("has shape ", actual.shape(), ", not ", expected.shape());
      return;
    }
    errors.matched.add(items->matched.total, items->matched.count);
    actual = items->actual;
  } else if (identifiers) {
    compare_identifiers(expected, actual, labels, errors);
  }
  if (identifiers) return;

  const std::vector<PartRun> whole{{expected.size(), 0}};
  int64_t start = 0;
  for (const PartRun& run : layout ? *layout : whole) {
    errors.parts[run.part].add(sum_errors(expected.data<float>() + start, actual.data<float>() + start, run.length));
    start += run.length;
  }
  if (!role.ranks_classes) return;
  compare_class_scores(role, expected, pairs ? nearest : actual, labels, errors);
  if (pairs && pairs->nearest != pairs->same) {
    OutputErrors of_same;
    compare_class_scores(role, expected, actual, {}, of_same);
    errors.centred = of_same.centred;
  }
}

double noise_of(const OutputErrors& errors) {
  constexpr double kRuin = 1e100;  // above any sum of squared floats
  double noise = errors.fault.empty() ? errors.matched.count - errors.matched.total : kRuin;
  for (const ErrorSums& part : errors.parts) noise += part.non_finite || part.lost_masks ? kRuin : part.power.noise;
  return noise;
}

}  // namespace

std::vector<size_t> order_by_noise(const std::vector<SampleErrors>& samples, const std::vector<double>& weights) {
  std::vector<double> scores(samples.size());
  for (size_t output = 0; output < weights.size(); ++output) {
    double total = 0;
    for (const SampleErrors& sample : samples) total += noise_of(sample[output]);
    for (size_t at = 0; total > 0 && at < samples.size(); ++at) {
      scores[at] += weights[output] * noise_of(samples[at][output]) / total;
    }
  }
  std::vector<size_t> order(samples.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return scores[a] > scores[b]; });
  return order;
}

void OutputErrors::add_label(int64_t label, int64_t expected_class, int64_t actual_class) {
  if (label < 0) return;
  original_correct.add(expected_class == label);
  correct.add(actual_class == label);
  ++labels.pairs[{label, expected_class}];
}

SampleFacts sample_facts(const Feed& feed, std::vector<int64_t> labels) {
  SampleFacts facts{.labels = std::move(labels)};
  for (const auto& [name, tensor] : feed) {
    if (is_integer(tensor.dtype()) && info(tensor.dtype()).bits >= 32) facts.integer_inputs[name] = tensor;
    facts.is_void |= is_float(tensor.dtype()) && holds_nothing_finite(cast(tensor, DType::fp32));
  }
  return facts;
}

size_t byte_size(const Datum& datum) {
  size_t bytes = 0;
  for (const Tensor& tensor : tensors_of(datum)) bytes += tensor.byte_size();
  return bytes;
}

Tensor as_floats(const Datum& datum) {
  const bool is_numeric = !datum.sequence && datum.tensor.defined() && datum.tensor.dtype() != DType::string;
  return is_numeric ? cast(datum.tensor, DType::fp32) : Tensor();
}

OutputErrors compare_output(const OutputRole& role, size_t part_count, const ExpectedOutput& expected,
                            const Datum& actual, const SampleFacts& sample, const RowPairs* pairs) {
  OutputErrors errors{.parts = std::vector<ErrorSums>(part_count),
                      .tallies = std::vector<Tally>(role.tallied.size()),
                      .is_void = sample.is_void,
                      .preparation = sample.preparation};
  const std::vector<Tensor> wanted = tensors_of(expected.datum), found = tensors_of(actual);
  const size_t common = std::min(wanted.size(), found.size());
  if (wanted.size() != found.size()) {
    if (!role.variable_length) errors.fault = cat("has ", counted(found.size(), "tensor"), ", not ", wanted.size());
    errors.matched.add(static_cast<double>(common), static_cast<double>(std::max(wanted.size(), found.size())));
  }
  for (size_t i = 0; i < common; ++i)
    compare_tensors(role, expected.layout, wanted[i], found[i], sample, pairs, errors);
  // A length that may vary and did not is a match, so that one odd sample is weighed against all the others.
  if (role.variable_length && errors.matched.count == 0 && !role.is_unordered()) errors.matched.add(1);
  return errors;
}

}  // namespace mpconvert
