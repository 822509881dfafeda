// Metrics of models that predict tokens: perplexity, and the edit rate of decoded text.
#pragma once

#include "validation/metrics.h"

namespace mpconvert {

// The input of this name if it has an element for each row of the output; else empty.
std::vector<int64_t> token_input(const OutputPair& pair, const std::string& name);

// The rise in the negative log-likelihood of each next token.
Tally tally_likelihood_loss(const OutputPair& pair);
std::optional<Measured> measure_perplexity_rise(const Metric& metric, const OutputSamples& output,
                                                const OutputResult& result);

// Edits over the original's words, with greedy CTC decoding. An output of token ids is taken as it is.
Tally tally_edits(const OutputPair& pair);
std::optional<Measured> measure_edit_rate(const Metric& metric, const OutputSamples& output,
                                          const OutputResult& result);
std::optional<Measured> pooled_edit_rate(const std::vector<Tally>& texts);

// The Levenshtein distance, over the count of the expected words.
Tally count_edits(const std::vector<std::string>& expected, const std::vector<std::string>& actual);
std::vector<std::string> split_words(std::string_view text);

}  // namespace mpconvert
