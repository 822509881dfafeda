#pragma once

#include "search/search.h"

namespace mpconvert {

// The plan with the least noise whose `size` is at most `limit` bytes: `first`, with the units raised that take away
// the most noise for each byte. It is `first` if that is too large already.
PrecisionPlan fit_size(const SearchInput& input, const PrecisionPlan& first, uint64_t limit,
                       FunctionRef<uint64_t(const PrecisionPlan&)> size, SearchReport& report);

}  // namespace mpconvert
