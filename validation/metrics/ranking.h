// Metrics of order: among the candidates of a query, or among an embedding's neighbours.
#pragma once

#include "validation/metrics.h"

namespace mpconvert {

// How one query's best K fared.
struct QueryRecall {
  double lost = 0;
  double expected_loss = 0;  // from the size of the errors and of the gaps near the cut, which is far less noisy
};

// What one sample adds to a ranking. Most can be ranked only against other samples.
struct RankedRows {
  int64_t width = 1;  // 1: scores; more: unit vectors
  std::vector<float> expected, actual;
  std::vector<uint64_t> queries;   // of each score; 0 if the data does not say
  std::vector<QueryRecall> lists;  // in place of all those, where each row scores all candidates of a query
};

// Null if the role asks for no ranking, or the output holds none.
std::shared_ptr<const RankedRows> ranked_rows(const OutputPair& pair, const std::vector<uint64_t>& queries);

std::optional<Measured> measure_recall(const Metric& metric, const OutputSamples& output, const OutputResult& result);

// For one score in each row: whether each query keeps its best row, or without queries, whether rows that follow each
// other keep their order. Empty where the scores' signs say enough.
std::vector<Tally> order_agreement(const OutputSamples& output);

}  // namespace mpconvert
