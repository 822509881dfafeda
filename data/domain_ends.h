// The ends of the open axes' ranges, and the samples that stand for them.
#pragma once

#include "core/function_ref.h"
#include "data/stretch.h"

namespace mpconvert {

struct DomainEnd {
  std::string name;  // as in "height=96, width=96"
  AxisSizes sizes;
  double growth = 1;  // the work of a run, over that of one of the user's samples
  size_t count = 1;   // of the samples that are worth making
  bool is_batch = false, is_stated = false;
  bool only_repeats = false;  // the original treats its rows as it does in the user's samples, so it calibrates nothing
};

struct Stretch {
  const DomainEnd* end = nullptr;  // null for one of the user's samples
  std::vector<size_t> sources;     // the indices of those that it is made from, or its own
  size_t piece = 0;
};

struct DomainEnds {
  std::vector<InputAxis> axes;
  std::vector<DomainEnd> ends;
};

// The user's samples, and behind them those at each end, which are made from these alone when they are loaded.
// Just `own` if either is null.
DatasetPtr with_ends(DatasetPtr own, std::shared_ptr<const DomainEnds> ends);

// Null for one of the user's samples.
const DomainEnd* end_of(const Dataset& samples, size_t index);
// How many are the user's.
size_t own_count(const Dataset& samples);

// Calls body(position) for each of `indices`. `spread` may run several at once, so it is not given the samples that are
// much larger than the user's: each of those has the memory and the threads to itself.
void for_each_by_size(const Dataset& samples, const std::vector<size_t>& indices,
                      FunctionRef<void(size_t count, FunctionRef<void(size_t)>)> spread,
                      FunctionRef<void(size_t)> body);

// Two halves that share no contents: the forms of one picture stay together, as do the rows of a query, and stretched
// samples and their sources.
struct Halves {
  explicit Halves(const Dataset& samples);

  std::vector<size_t> first, second;
  size_t count = 0;  // of the distinct samples of the user's in the first
};

}  // namespace mpconvert
