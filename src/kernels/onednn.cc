#include "kernels/onednn.h"

#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>
#include <utility>

#include "core/buffer.h"
#include "core/hash.h"
#include "core/parallel.h"
#include "graph/weight.h"
#include "kernels/cache.h"
#include "kernels/operand.h"
#include "kernels/product_precision.h"

namespace mpconvert {
namespace {

using Description = dnnl::primitive_desc_base;
using Layout = dnnl::memory::desc;
constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine* cpu = [] {
    dnnl::set_primitive_cache_capacity(0);  // primitive_cache() takes its place
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *cpu;
}

// oneDNN plans for the threads that OpenMP reports, though inside a parallel region it will get only one.
int usable_threads() {
  if (omp_in_parallel()) omp_set_num_threads(1);
  return thread_count();
}

uint64_t key_of(std::string_view kind, std::initializer_list<const Shape*> lists,
                std::initializer_list<int64_t> numbers) {
  uint64_t key = mix(0, kind);
  for (const Shape* list : lists) {
    key = mix(key, list->size());
    for (const int64_t number : *list) key = mix(key, number);
  }
  for (const int64_t number : numbers) key = mix(key, number);
  return key;
}

uint64_t key_of(const Layout& layout) {
  const Shape sizes = layout.get_padded_dims(), strides = layout.get_strides();
  const Shape blocks = layout.get_inner_blks(), axes = layout.get_inner_idxs();
  return key_of("layout", {&sizes, &strides, &blocks, &axes}, {});
}

Layout row_major(const Shape& shape) { return {shape, kFloat, strides_of(shape)}; }
Layout best_layout(const Shape& shape) { return {shape, kFloat, dnnl::memory::format_tag::any}; }

Layout matrix_layout(const Shape& shape, bool transposed) {
  Shape strides = strides_of(shape);
  if (transposed) {
    strides[shape.size() - 2] = 1;
    strides.back() = shape[shape.size() - 2];
  }
  return {shape, kFloat, strides};
}

Layout image_layout(int64_t batch, const Shape& spatial, int64_t channels) {
  using enum dnnl::memory::format_tag;
  Shape shape = {batch, channels};
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  return {shape, kFloat, spatial.size() == 1 ? nwc : spatial.size() == 2 ? nhwc : ndhwc};
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr attributes;
  // With its own scratchpad for each run, a primitive can serve several threads at once.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

struct Argument {
  int role;
  const void* data;
};

thread_local std::string last_primitive_name;

class Primitive {
 public:
  Primitive(Description plan, bool reference) : plan_(std::move(plan)) {
    while (reference && !std::string_view(plan_.impl_info_str()).starts_with("ref")) {
      if (dnnl_primitive_desc_next_impl(plan_.get()) != dnnl_success) break;
    }
    primitive_ = dnnl::primitive(plan_.get());
    weights_ = plan_.weights_desc(0);
    scratch_bytes_ = plan_.scratchpad_desc().get_size();
    if (!weights_.is_zero()) weights_key_ = key_of(weights_);
  }

  void run(std::initializer_list<Argument> arguments) const {
    thread_local const dnnl::stream stream(engine());
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> bound;
    const auto bind = [&](int role, const void* data) {
      const auto* layout = dnnl_primitive_desc_query_md(plan_.get(), dnnl_query_exec_arg_md, role);
      dnnl_memory_t memory = nullptr;
      dnnl::error::wrap_c_api(dnnl_memory_create(&memory, layout, engine().get(), const_cast<void*>(data)), "binding");
      memories.emplace_back(memory);
      bound.push_back({role, memory});
    };
    for (const Argument& argument : arguments) {
      if (argument.data) bind(argument.role, argument.data);
    }
    const auto scratch = scratch_bytes_ ? allocate_buffer(scratch_bytes_) : nullptr;
    if (scratch) bind(DNNL_ARG_SCRATCHPAD, scratch.get());
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), stream.get(), static_cast<int>(bound.size()), bound.data()),
        "running");
    last_primitive_name = plan_.impl_info_str();
  }

  const Layout& weights() const { return weights_; }
  uint64_t weights_key() const { return weights_key_; }

 private:
  Description plan_;
  dnnl::primitive primitive_;
  Layout weights_;
  size_t scratch_bytes_ = 0;
  uint64_t weights_key_ = 0;
};

std::shared_ptr<const Primitive> find_primitive(uint64_t key, bool reference, FunctionRef<Description()> plan) {
  constexpr size_t kTypicalBytes = 96 << 10;  // oneDNN does not tell the size of its generated code
  const auto make = [&]() -> BoundedCache::Item {
    return {std::make_shared<Primitive>(plan(), reference), kTypicalBytes};
  };
  return std::static_pointer_cast<const Primitive>(
      primitive_cache().get(mix(key, 2 * usable_threads() + reference), make));
}

// The weights in the layout that the primitive chose. `given` is asked only if they are not in the cache.
Tensor packed_weights(const Primitive& user, const Datum& weights, bool transposed, FunctionRef<Layout()> given,
                      int bits) {
  const auto pack = [&] {
    Tensor source = keep_bits(dense_once(weights), bits);
    const Layout from = given();
    if (from == user.weights()) return source;
    const auto reorder = find_primitive(mix(key_of(from), user.weights_key()), false, [&] {
      return dnnl::reorder::primitive_desc(engine(), from, engine(), user.weights(), attributes());
    });
    Tensor packed(DType::uint8, {static_cast<int64_t>(user.weights().get_size())});
    reorder->run({{DNNL_ARG_FROM, source.bytes()}, {DNNL_ARG_TO, packed.mutable_bytes()}});
    return packed;
  };
  if (!weights.weight) return pack();
  return cached_tensor(mix(mix(weights.weight->id(), user.weights_key()), 2 * bits + transposed), pack);
}

const float* data_or_null(const Tensor* tensor) { return tensor ? tensor->data<float>() : nullptr; }

}  // namespace

void onednn_matmul(const Matrices& a, const Matrices& b, float* out, const Shape& out_shape, bool reference) {
  const auto primitive =
      find_primitive(key_of("matmul", {&a.shape, &b.shape}, {a.transposed, b.transposed}), reference, [&] {
        return dnnl::matmul::primitive_desc(engine(), matrix_layout(a.shape, a.transposed),
                                            matrix_layout(b.shape, b.transposed), row_major(out_shape), attributes());
      });
  primitive->run({{DNNL_ARG_SRC, a.data}, {DNNL_ARG_WEIGHTS, b.data}, {DNNL_ARG_DST, out}});
}

void onednn_sgemm(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k, float alpha, const float* a,
                  int64_t a_stride, const float* b, int64_t b_stride, float beta, float* c) {
  dnnl::error::wrap_c_api(dnnl_sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', m, n, k, alpha, a, a_stride, b,
                                     b_stride, beta, c, n),
                          "sgemm");
}

Tensor onednn_dense_layer(const Tensor& input, const Datum& weights, bool transposed, const Tensor* bias,
                          const KernelContext& context) {
  const int64_t m = input.dim(0), k = input.dim(1), n = shape_of(weights)[transposed ? 0 : 1];
  const auto given = [&] { return matrix_layout({k, n}, transposed); };
  const uint64_t key = key_of("dense layer", {}, {m, k, n, bias != nullptr, context.reference && transposed});
  const auto primitive = find_primitive(key, context.reference, [&] {
    return dnnl::matmul::primitive_desc(engine(), row_major({m, k}), context.reference ? given() : best_layout({k, n}),
                                        bias ? row_major({1, n}) : Layout(), row_major({m, n}), attributes());
  });
  const Tensor packed = packed_weights(*primitive, weights, transposed, given, context.product_bits);
  const Tensor rounded = keep_bits(input, context.product_bits);
  Tensor result(DType::fp32, {m, n});
  primitive->run({{DNNL_ARG_SRC, rounded.data<float>()},
                  {DNNL_ARG_WEIGHTS, packed.bytes()},
                  {DNNL_ARG_BIAS, data_or_null(bias)},
                  {DNNL_ARG_DST, result.mutable_bytes()}});
  return result;
}

Tensor onednn_convolution(const Tensor& input, const Datum& weights, const Tensor* bias, const Geometry& geometry,
                          int64_t groups, const KernelContext& context) {
  Shape grouped = shape_of(weights);
  const int64_t batch = input.dim(0), filters = grouped[0];
  if (groups > 1) {
    grouped[0] /= groups;
    grouped.insert(grouped.begin(), groups);
  }
  const auto given = [&] { return row_major(grouped); };
  const uint64_t key =
      key_of("convolution",
             {&input.shape(), &grouped, &geometry.strides, &geometry.dilations, &geometry.pad_begin, &geometry.pad_end},
             {bias != nullptr});
  const auto primitive = find_primitive(key, context.reference, [&] {
    Shape gaps = geometry.dilations;
    for (int64_t& gap : gaps) --gap;
    return dnnl::convolution_forward::primitive_desc(
        engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        image_layout(batch, geometry.input, input.dim(-1)), context.reference ? given() : best_layout(grouped),
        bias ? row_major({filters}) : Layout(), image_layout(batch, geometry.output, filters), geometry.strides, gaps,
        geometry.pad_begin, geometry.pad_end, attributes());
  });
  const Tensor packed = packed_weights(*primitive, weights, false, given, context.product_bits);
  const Tensor rounded = keep_bits(input, context.product_bits);
  Tensor result(DType::fp32, image_shape(batch, geometry.output, filters));
  primitive->run({{DNNL_ARG_SRC, rounded.data<float>()},
                  {DNNL_ARG_WEIGHTS, packed.bytes()},
                  {DNNL_ARG_BIAS, data_or_null(bias)},
                  {DNNL_ARG_DST, result.mutable_bytes()}});
  return result;
}

std::string take_primitive_name() { return std::exchange(last_primitive_name, {}); }

}  // namespace mpconvert
