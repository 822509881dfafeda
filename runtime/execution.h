// One run through a plan's steps, on one thread.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

class Execution {
 public:
  // `data` has an entry for each of the plan's slots. Without `caching`, large weights are loaded for each use.
  Execution(std::span<Datum> data, Observer* observer, uint64_t sample, bool caching = false)
      : data_(data), observer_(observer), salt_(sample), caching_(caching) {}

  // Runs the block's steps from `begin` up to `end`, exclusive.
  void run_steps(const Block& block, size_t begin, size_t end);
  // Runs a subgraph. Each call draws other random numbers, told apart by `iteration`.
  std::vector<Datum> run_body(const Block& body, std::vector<Datum> inputs, uint64_t iteration);
  // An InputError once the loops of one run have made too many.
  void count_iteration();

  // A constant comes back unloaded.
  Datum read(const Slot* slot) const;
  // Shows it to the observer if it is watched.
  void report(const Slot& slot, const Datum& datum) const;

 private:
  void write(const Slot& slot, Datum datum);
  // False if it is a fused step that declined.
  bool run_step(const Step& step);

  std::span<Datum> data_;
  Observer* observer_;
  uint64_t salt_;
  bool caching_;
  int64_t iterations_ = 0;
  std::vector<Datum> spare_arguments_;  // empty; its memory serves the next step
};

// The outputs of a step whose inputs are all constants, with nothing kept in the caches.
std::vector<Datum> run_on_constants(const Step& step);

}  // namespace mpconvert
