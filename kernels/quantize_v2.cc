#include "kernels/quantize_v2.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/error.h"
#include "core/parallel.h"
#include "kernels/movement/copy.h"
#include "kernels/quantized/affine.h"

namespace mpconvert {

QuantizeV2Result quantize_v2(const Tensor& input, const QuantizeV2Settings& settings) {
  const bool calibrated = settings.min_calib_range && settings.max_calib_range;
  float min = settings.min_calib_range.value_or(0), max = settings.max_calib_range.value_or(0);
  if (calibrated && !(std::isfinite(min) && std::isfinite(max) && min <= max)) {
    throw InputError("quantize_v2 can't use the calibrated range ", min, " to ", max);
  }
  if (input.dtype() == DType::int8 || input.dtype() == DType::uint8) {
    if (calibrated) return {input, min, max};
    return input.dtype() == DType::int8 ? QuantizeV2Result{input, -127, 127} : QuantizeV2Result{input, 0, 255};
  }
  if (!is_compute_float(input.dtype())) throw InputError("quantize_v2 can't read ", input.dtype());
  DType out_type = settings.out_type;
  if (out_type == DType::undefined) out_type = calibrated && min >= 0 ? DType::uint8 : DType::int8;
  if (out_type != DType::int8 && out_type != DType::uint8) throw InputError("quantize_v2 can't write ", out_type);

  if (!calibrated) std::tie(min, max) = finite_range(input);
  const bool symmetric = out_type == DType::int8;
  if (symmetric) {
    max = std::max(std::fabs(min), std::fabs(max));
    min = -max;
  }
  const float offset = symmetric ? 0 : min, highest = symmetric ? 127 : 255;
  const double width = static_cast<double>(max) - offset;
  const auto scale = static_cast<float>(width > 0 ? std::min<double>(highest / width, FLT_MAX) : 0);
  Tensor values(out_type, input.shape());
  parallel_for(input.size(), kElementsPerThread, [&](int64_t begin, int64_t end) {
    quantize_run(input, begin, {&scale, &offset, false, end - begin}, {out_type, RoundingRule::quantize_v2},
                 values.mutable_bytes());
  });
  return {values, min, max};
}

}  // namespace mpconvert
