// Threads. These are OpenMP's, which oneDNN uses too, so the two never compete.
#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace mpconvert {

// 0 leaves the default: every core that the process may use.
void set_thread_count(int count);
// 1 inside a parallel region: nested work stays on its thread.
int thread_count();

// Calls body(begin, end) on even parts of [0, count), each at least `grain` long. Exceptions reach the caller.
void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);
// Calls body(index) for tasks of uneven cost. The exception of the lowest index reaches the caller.
void parallel_tasks(int64_t count, FunctionRef<void(int64_t)> body);

}  // namespace mpconvert
