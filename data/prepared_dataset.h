// Samples of one row each that a tokenizer or processor makes.
#pragma once

#include <functional>

#include "data/dataset.h"
#include "data/model_inputs.h"

namespace mpconvert {

struct PreparedRow {
  std::string file, place;  // `place` is empty, or as in ", line 3"
  int64_t label = -1;
  size_t record = 0;   // windows of one text or sound share it
  uint64_t query = 0;  // as in RowOrigin
};

// `prepare` gives a row's arrays under the processor's names, and is called from any thread. They are fitted to the
// inputs, what they lack is filled, and rows are joined if the model's batch size is fixed.
DatasetPtr prepared_dataset(std::vector<PreparedRow> rows, std::function<Feed(size_t)> prepare,
                            const std::vector<ModelInput>& inputs);

}  // namespace mpconvert
