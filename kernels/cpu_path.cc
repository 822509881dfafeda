#include "kernels/cpu_path.h"

#include "core/simd.h"
#include "core/text.h"

// Highway comes after core/simd.h.
#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

namespace mpconvert {

std::string cpu_path() {
  const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  const std::string_view isa = dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
  constexpr std::string_view kPrefix = "cpu_isa_";
  // Highway gives its best target the lowest bit.
  return cat("Highway ", hwy::TargetName(targets & -targets), ", oneDNN ",
             isa.substr(isa.starts_with(kPrefix) ? kPrefix.size() : 0));
}

}  // namespace mpconvert
