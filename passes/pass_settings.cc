#include "passes/pass_settings.h"

#include "targets/profile.h"

namespace mpconvert {
namespace {

DType activation_format(const PassSettings& settings, const TargetProfile& target) {
  using enum DType;
  if (!is_integer(settings.dtype)) return settings.dtype;
  constexpr DType kByOutType[] = {undefined, int8, uint8, uint16};
  if (const DType stated = kByOutType[static_cast<size_t>(settings.int8.out_type)]; stated != undefined) return stated;
  const auto own = std::ranges::find_if(target.activations, is_integer);
  return own == target.activations.end() ? settings.dtype : *own;
}

}  // namespace

Scheme requested_scheme(const PassSettings& settings) {
  const TargetProfile& target = target_profile(settings.target);
  Scheme scheme{.weights = settings.weights_dtype.value_or(settings.dtype), .compute = settings.dtype};
  if (has_scales(settings.dtype)) {
    scheme = {activation_format(settings, target), format_of(settings.dtype).weights, settings.float_dtype};
  }
  if (is_half(scheme.compute) && !target.has_activations(scheme.compute)) scheme.compute = DType::fp32;
  return scheme;
}

int64_t highest_opset(const Model& model, const PassSettings& settings) {
  const int64_t loadable = target_profile(settings.target).highest_opset(model, settings.runtime_version);
  return settings.max_opset == 0 ? loadable : std::min(loadable, settings.max_opset);
}

}  // namespace mpconvert
