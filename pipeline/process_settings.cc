#include "pipeline/process_settings.h"

#include "core/log.h"
#include "core/parallel.h"
#include "core/patience.h"
#include "runtime/ort/ort_process.h"

namespace mpconvert {

void apply_process_settings(const Options& options) {
  set_verbosity(options.quiet ? Verbosity::quiet : options.verbose ? Verbosity::verbose : Verbosity::normal);
  set_thread_count(options.threads);
  set_cache_limit(options.max_memory);
  set_shared_ort(options.runtime);
  set_patience(options.command_timeout, options.total_time);
  set_tracing(options.trace);
  if (!options.profile.empty()) start_profile();
}

std::shared_ptr<void> keep_runner(const Options& options) {
  if (!options.validate) return nullptr;
  set_patience(options.command_timeout, options.total_time);
  return RemotePython::shared(options.runtime.runner);
}

}  // namespace mpconvert
