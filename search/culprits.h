#pragma once

#include <vector>

#include "core/function_ref.h"

namespace mpconvert {

// A minimal subset of 0…count−1 that `suffices`, given that all of them do and none does not (Junker's QuickXplain).
// It takes about 2·k·log₂(count / k) trials for a subset of k. After `most_trials`, what is undecided stays in.
std::vector<size_t> find_culprits(size_t count, FunctionRef<bool(const std::vector<size_t>&)> suffices,
                                  int most_trials);

}  // namespace mpconvert
