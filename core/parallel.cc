#include "core/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>

namespace mpconvert {
namespace {

// An exception must not leave an OpenMP region. Keeping the lowest index's makes the message repeatable.
class FirstFailure {
 public:
  explicit FirstFailure(int64_t count) : index_(count) {}

  void attempt(int64_t index, FunctionRef<void()> work) {
    if (index > index_) return;
    try {
      work();
    } catch (...) {
#pragma omp critical(first_failure)
      if (index < index_) {
        index_ = index;
        error_ = std::current_exception();
      }
    }
  }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::atomic<int64_t> index_;
  std::exception_ptr error_;
};

}  // namespace

void set_thread_count(int count) {
  if (count > 0) omp_set_num_threads(count);
}

int thread_count() { return omp_in_parallel() ? 1 : omp_get_max_threads(); }

void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  const int64_t most = count / std::max<int64_t>(grain, 1);
  const int64_t parts = most < 2 ? 1 : std::min<int64_t>(most, thread_count());
  if (parts == 1) return body(0, count);
  FirstFailure failure(parts);
#pragma omp parallel for schedule(static, 1)
  for (int64_t part = 0; part < parts; ++part) {
    failure.attempt(part, [&] { body(count * part / parts, count * (part + 1) / parts); });
  }
  failure.rethrow();
}

void parallel_tasks(int64_t count, FunctionRef<void(int64_t)> body) {
  if (count == 1 || thread_count() == 1) {
    for (int64_t index = 0; index < count; ++index) body(index);
    return;
  }
  FirstFailure failure(count);
#pragma omp parallel for schedule(dynamic, 1)
  for (int64_t index = 0; index < count; ++index) failure.attempt(index, [&] { body(index); });
  failure.rethrow();
}

}  // namespace mpconvert
