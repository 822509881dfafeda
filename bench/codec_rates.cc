// Prints how fast the quantizers, the 16-bit codecs, oneDNN's reorders and memcpy read their input, as tab-separated
// rows.
#include <algorithm>
#include <cstdio>
#include <oneapi/dnnl/dnnl.hpp>

#include "core/cast.h"
#include "core/half.h"
#include "core/log.h"
#include "core/parallel.h"
#include "core/random.h"
#include "core/text.h"
#include "kernels/quantize_v2.h"
#include "kernels/quantized/quantize_linear.h"

namespace mpconvert {
namespace {

// Far larger than any cache.
constexpr int64_t kElements = int64_t{1} << 25;

// Of the best run in a fifth of a second, in GB/s.
double input_rate(const Tensor& input, FunctionRef<void()> work) {
  double best = INFINITY;
  for (const double end = now_seconds() + 0.2; now_seconds() < end;) {
    const double start = now_seconds();
    work();
    best = std::min(best, now_seconds() - start);
  }
  return static_cast<double>(input.byte_size()) / best / 1e9;
}

double memcpy_rate(const Tensor& input) {
  Tensor copy(input.dtype(), input.shape());
  return input_rate(input, [&] {
    parallel_for(static_cast<int64_t>(input.byte_size()), 1 << 16, [&](int64_t begin, int64_t end) {
      std::memcpy(copy.mutable_bytes() + begin, input.bytes() + begin, end - begin);
    });
  });
}

double reorder_rate(const Tensor& input, DType dtype) {
  using Type = dnnl::memory::data_type;
  const std::map<DType, Type> types = {{DType::fp32, Type::f32},
                                       {DType::fp16, Type::f16},
                                       {DType::bf16, Type::bf16},
                                       {DType::int8, Type::s8},
                                       {DType::uint8, Type::u8}};
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const auto wrap = [&](const Tensor& tensor) {
    return dnnl::memory({tensor.shape(), types.at(tensor.dtype()), dnnl::memory::format_tag::a}, engine,
                        const_cast<std::byte*>(tensor.bytes()));
  };
  const Tensor output(dtype, input.shape()), scale = Tensor::vector(std::vector{32.0F});
  dnnl::primitive_attr attributes;
  if (is_integer(dtype)) attributes.set_scales_mask(DNNL_ARG_SRC, 0);
  const dnnl::reorder reorder(wrap(input), wrap(output), attributes);
  return input_rate(input, [&] {
    reorder.execute(stream, {{DNNL_ARG_SRC, wrap(input)},
                             {DNNL_ARG_DST, wrap(output)},
                             {DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC, wrap(scale)}});
    stream.wait();
  });
}

void report(std::string_view kernel, const Tensor& input, DType dtype, FunctionRef<void()> work) {
  std::printf("%s\t%.2f\t%.2f\t%.2f\n", cat(kernel, ", ", input.dtype(), " to ", dtype).c_str(),
              input_rate(input, work), memcpy_rate(input), reorder_rate(input, dtype));
}

void run() {
  Tensor floats(DType::fp32, {kElements});
  Random random(0);
  for (float& value : floats.mutable_values<float>()) value = static_cast<float>(random.uniform() * 8 - 4);
  for (const DType in_type : {DType::fp32, DType::fp16, DType::bf16}) {
    const Tensor input = cast(floats, in_type);
    for (const DType out_type : {DType::int8, DType::uint8}) {
      report("quantize_v2", input, out_type, [&] { quantize_v2(input, {out_type, -4, 4}); });
    }
    const Tensor scale = Tensor::scalar(0.03F);
    report("QuantizeLinear", input, DType::int8, [&] { quantize(input, scale, nullptr, {}, {DType::int8}); });
  }
  report("quantize_v2 with no range given", floats, DType::int8, [&] { quantize_v2(floats); });
  for (const DType format : {DType::fp16, DType::bf16}) {
    Tensor halves(format, {kElements});
    auto* bits = reinterpret_cast<uint16_t*>(halves.mutable_bytes());
    report("encode", floats, format, [&] { encode_half(format, floats.data<float>(), bits, kElements); });
    report("decode", halves, DType::fp32, [&] { decode_half(format, bits, floats.mutable_data<float>(), kElements); });
  }
}

}  // namespace
}  // namespace mpconvert

int main() { mpconvert::run(); }
