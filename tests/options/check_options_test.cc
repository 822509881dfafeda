#include "options/check_options.h"

#include <gmock/gmock.h>

#include "core/error.h"

namespace mpconvert {
namespace {

using enum DType;
using testing::HasSubstr;

// What a C++ caller is told. Sound options get as far as the missing model.
std::string complaint(const Options& given) {
  Options options = given;
  options.model = "absent.onnx";
  try {
    resolve_options(options);
  } catch (const InputError& error) {
    return error.what();
  }
  return {};
}

TEST(Options, FromCppAreHeldToTheFlagsRules) {
  EXPECT_THAT(complaint({.passes = {.dtype = fp16}}), HasSubstr("absent.onnx"));
  EXPECT_THAT(complaint({.passes = {.dtype = int64}}), HasSubstr("--dtype must be one of"));
  EXPECT_THAT(complaint({.passes = {.dtype = fp16, .weights_dtype = uint8}}), HasSubstr("--weights-dtype"));
  EXPECT_THAT(complaint({.passes = {.dtype = int8, .float_dtype = int8}}), HasSubstr("--float-dtype"));
  EXPECT_THAT(complaint({.passes = {.dtype = int8, .int8 = {.percentile = 101}}}), HasSubstr("--percentile"));
  EXPECT_THAT(complaint({.passes = {.dtype = fp16}, .min_share = 2}), HasSubstr("--min-share"));
}

TEST(Options, MustSuitTheTarget) {
  EXPECT_THAT(complaint({.passes = {.dtype = fp8e4m3fn}}), HasSubstr("absent.onnx"));
  EXPECT_THAT(complaint({.passes = {.dtype = fp8e4m3fn, .target = Target::ort_cpu}}), HasSubstr("has no fp8"));
  EXPECT_THAT(complaint({.passes = {.dtype = int8, .target = Target::webgpu}}), HasSubstr("has no int8"));
  EXPECT_THAT(complaint({.passes = {.weights_dtype = int4, .target = Target::qnn}}), HasSubstr("has no int4"));
  EXPECT_THAT(complaint({.passes = {.weights_dtype = fp4e2m1, .block_size = 32}}), HasSubstr("blocks of 16"));
}

}  // namespace
}  // namespace mpconvert
