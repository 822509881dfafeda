// Hugging Face's tokenizers and processors, in a Python child process. python/mpconvert/_prepare.py is the other side.
#pragma once

#include <exception>
#include <mutex>
#include <set>

#include "core/subprocess.h"
#include "core/tensor.h"
#include "data/json_text.h"

namespace mpconvert {

// There is no Python, or it lacks a package. The message says what to install.
class ProcessorMissing : public InputError {
 public:
  using InputError::InputError;
};

// Safe to call from several threads.
class Processor {
 public:
  struct Reply {
    Json facts;
    std::vector<Feed> samples;
  };

  // Python starts at the first request and takes seconds, so all callers share one for as long as any holds it.
  static std::shared_ptr<Processor> shared();

  // An InputError with Python's own words if it refuses. A SystemError if it hangs, or is killed from outside.
  Reply ask(Json request, const Tensor& array = {});

 private:
  void start();
  Reply exchange(const Json& request, const Tensor& array);

  std::string python_;
  std::set<std::string> protected_paths_;
  std::unique_ptr<Subprocess> child_;
  std::exception_ptr failure_;  // of the child, which later requests would only meet again
  std::mutex mutex_;
};

}  // namespace mpconvert
