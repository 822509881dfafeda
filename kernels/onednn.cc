#include "kernels/onednn.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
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
using Element = dnnl::memory::data_type;
constexpr auto kFloat = Element::f32;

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
  const Shape sizes = layout.get_dims(), padded = layout.get_padded_dims(), strides = layout.get_strides();
  const Shape blocks = layout.get_inner_blks(), axes = layout.get_inner_idxs();
  return key_of("layout", {&sizes, &padded, &strides, &blocks, &axes},
                {static_cast<int64_t>(layout.get_data_type()), static_cast<int64_t>(layout.get_size())});
}

Layout row_major(const Shape& shape, Element type = kFloat) { return {shape, type, strides_of(shape)}; }
Layout best_layout(const Shape& shape, Element type = kFloat) { return {shape, type, dnnl::memory::format_tag::any}; }

// If `swapped`, the tensor is stored with `axis` and the next in each other's place.
Layout swapped_if(bool swapped, const Shape& shape, size_t axis, Element type = kFloat) {
  if (!swapped) return row_major(shape, type);
  Shape stored = shape;
  std::swap(stored[axis], stored[axis + 1]);
  Shape strides = strides_of(stored);
  std::swap(strides[axis], strides[axis + 1]);
  return {shape, type, strides};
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
  const Layout* layout = nullptr;  // of scales and zero points, which a primitive does not describe
};

thread_local std::string last_primitive_name;

class Primitive {
 public:
  Primitive(Description plan, bool reference) : plan_(std::move(plan)) {
    while (reference && !is_reference()) {
      if (dnnl_primitive_desc_next_impl(plan_.get()) != dnnl_success) break;
    }
    primitive_ = dnnl::primitive(plan_.get());
    weights_ = plan_.weights_desc(0);
    scratch_bytes_ = plan_.scratchpad_desc().get_size();
    if (!weights_.is_zero()) weights_key_ = key_of(weights_);
  }

  void run(const std::vector<Argument>& arguments) const {
    thread_local const dnnl::stream stream(engine());
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> bound;
    const auto bind = [&](int role, const void* data, const Layout* given = nullptr) {
      const auto* layout =
          given ? given->get() : dnnl_primitive_desc_query_md(plan_.get(), dnnl_query_exec_arg_md, role);
      dnnl_memory_t memory = nullptr;
      dnnl::error::wrap_c_api(dnnl_memory_create(&memory, layout, engine().get(), const_cast<void*>(data)), "binding");
      memories.emplace_back(memory);
      bound.push_back({role, memory});
    };
    for (const Argument& argument : arguments) {
      if (argument.data) bind(argument.role, argument.data, argument.layout);
    }
    const auto scratch = scratch_bytes_ ? allocate_buffer(scratch_bytes_) : nullptr;
    if (scratch) bind(DNNL_ARG_SCRATCHPAD, scratch.get());
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), stream.get(), static_cast<int>(bound.size()), bound.data()),
        "running");
    last_primitive_name = plan_.impl_info_str();
  }

  bool is_reference() const { return std::string_view(plan_.impl_info_str()).starts_with("ref"); }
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

Tensor run_layer(const Primitive& primitive, const Tensor& input, const Tensor& packed, const Tensor* bias, Shape shape,
                 const KernelContext& context, std::span<const PostOp> post_ops = {}) {
  const Tensor rounded = keep_bits(input, context.product_bits);
  Tensor result(DType::fp32, std::move(shape));
  std::vector<Argument> arguments = {{DNNL_ARG_SRC, rounded.data<float>()},
                                     {DNNL_ARG_WEIGHTS, packed.bytes()},
                                     {DNNL_ARG_BIAS, bias ? bias->data<float>() : nullptr},
                                     {DNNL_ARG_DST, result.mutable_bytes()}};
  for (int index = 0; index < std::ssize(post_ops); ++index) {
    arguments.push_back({DNNL_ARG_ATTR_MULTIPLE_POST_OP(index) | DNNL_ARG_SRC_1, post_ops[index].operand.bytes()});
  }
  primitive.run(arguments);
  return result;
}

dnnl::primitive_attr attributes_with(std::span<const PostOp> post_ops, const Shape& spatial) {
  using enum dnnl::algorithm;
  dnnl::post_ops chain;
  for (const auto& [op, operand] : post_ops) {
    if (op == VectorOp::relu) {
      chain.append_eltwise(eltwise_relu, 0, 0);
      continue;
    }
    const auto algorithm = op == VectorOp::add        ? binary_add
                           : op == VectorOp::multiply ? binary_mul
                           : op == VectorOp::minimum  ? binary_min
                                                      : binary_max;
    chain.append_binary(algorithm, operand.rank() > 1 ? image_layout(operand.dim(0), spatial, operand.dim(-1))
                                                      : image_layout(1, Shape(spatial.size(), 1), operand.size()));
  }
  dnnl::primitive_attr result = attributes();
  result.set_post_ops(chain);
  return result;
}

// oneDNN's relu, minimum and maximum turn a NaN into a number, which would hide a fault from validation. On x86 the
// instructions behind them raise the invalid flag when they do, so the work can be done again in the plain way.
#ifdef __x86_64__
constexpr bool kFlagsLostNans = true;
#else
constexpr bool kFlagsLostNans = false;
#endif

// Clears the flag on each thread.
bool take_invalid_flag() {
  std::atomic<bool> raised = false;
  parallel_for(thread_count(), 1, [&](int64_t, int64_t) {
    if (!std::fetestexcept(FE_INVALID)) return;
    raised = true;
    std::feclearexcept(FE_INVALID);
  });
  return raised;
}

template <class Operation>
Tensor run_convolution(const Tensor& input, const Datum& weights, const Tensor* bias, const Geometry& geometry,
                       int64_t groups, const KernelContext& context, std::span<const PostOp> post_ops) {
  constexpr bool kTransposed = std::is_same_v<Operation, dnnl::deconvolution_forward>;
  const Shape &from = kTransposed ? geometry.output : geometry.input,
              &to = kTransposed ? geometry.input : geometry.output;
  Shape grouped = shape_of(weights);
  grouped[0] /= groups;
  if (kTransposed) std::swap(grouped[0], grouped[1]);
  const int64_t batch = input.dim(0), filters = grouped[0] * groups;
  if (groups > 1) grouped.insert(grouped.begin(), groups);
  const auto given = [&] { return swapped_if(kTransposed, grouped, groups > 1); };
  Shape tail;
  for (const PostOp& each : post_ops)
    tail.insert(tail.end(), {static_cast<int64_t>(each.op), each.operand.rank(), each.operand.size()});
  const uint64_t key = key_of(
      "convolution",
      {&input.shape(), &grouped, &geometry.strides, &geometry.dilations, &geometry.pad_begin, &geometry.pad_end, &tail},
      {bias != nullptr, kTransposed});
  const auto primitive = find_primitive(key, context.reference, [&] {
    Shape gaps = geometry.dilations;
    for (int64_t& gap : gaps) --gap;
    return typename Operation::primitive_desc(
        engine(), dnnl::prop_kind::forward_inference,
        kTransposed ? dnnl::algorithm::deconvolution_direct : dnnl::algorithm::convolution_direct,
        image_layout(batch, from, input.dim(-1)), context.reference ? given() : best_layout(grouped),
        bias ? row_major({filters}) : Layout(), image_layout(batch, to, filters), geometry.strides, gaps,
        geometry.pad_begin, geometry.pad_end, attributes_with(post_ops, to));
  });
  if (!post_ops.empty() && (primitive->is_reference() || !kFlagsLostNans)) return {};
  const Tensor packed = packed_weights(*primitive, weights, kTransposed, given, context.product_bits);
  if (!post_ops.empty()) take_invalid_flag();
  const Tensor result = run_layer(*primitive, input, packed, bias, image_shape(batch, to, filters), context, post_ops);
  return !post_ops.empty() && take_invalid_flag() ? Tensor() : result;
}

}  // namespace

void onednn_matmul(const Tensor& a, const Tensor& b, Tensor& result, bool reference) {
  const auto primitive = find_primitive(key_of("matmul", {&a.shape(), &b.shape()}, {}), reference, [&] {
    return dnnl::matmul::primitive_desc(engine(), row_major(a.shape()), row_major(b.shape()), row_major(result.shape()),
                                        attributes());
  });
  primitive->run(
      {{DNNL_ARG_SRC, a.data<float>()}, {DNNL_ARG_WEIGHTS, b.data<float>()}, {DNNL_ARG_DST, result.mutable_bytes()}});
}

void onednn_sgemm(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k, float alpha, const float* a,
                  int64_t a_stride, const float* b, int64_t b_stride, float beta, float* c, int64_t c_stride) {
  dnnl::error::wrap_c_api(dnnl_sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', m, n, k, alpha, a, a_stride, b,
                                     b_stride, beta, c, c_stride),
                          "sgemm");
}

Tensor onednn_dense_layer(const Tensor& input, const Datum& weights, bool transposed, const Tensor* bias,
                          const KernelContext& context) {
  const int64_t m = input.dim(0), k = input.dim(1), n = shape_of(weights)[transposed ? 0 : 1];
  const auto given = [&] { return swapped_if(transposed, {k, n}, 0); };
  // Packing pays only for weights that are kept.
  const bool packs = weights.weight && !context.reference;
  const uint64_t key = key_of("dense layer", {}, {m, k, n, bias != nullptr, packs, !packs && transposed});
  const auto primitive = find_primitive(key, context.reference, [&] {
    return dnnl::matmul::primitive_desc(engine(), row_major({m, k}), packs ? best_layout({k, n}) : given(),
                                        bias ? row_major({1, n}) : Layout(), row_major({m, n}), attributes());
  });
  const Tensor packed = packed_weights(*primitive, weights, transposed, given, context.product_bits);
  return run_layer(*primitive, input, packed, bias, {m, n}, context);
}

bool has_exact_integer_kernels() {
  const auto has = [](unsigned isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; };
  static const bool exact = has(dnnl_cpu_isa_avx512_core_vnni) || has(dnnl_cpu_isa_avx2_vnni);
  return exact;
}

Tensor onednn_integer_layer(const Tensor& codes, int32_t zero_point, const Datum& weights, bool transposed,
                            const Tensor& scales, const Tensor* bias) {
  const int64_t m = codes.dim(0), k = codes.dim(1), n = scales.size();
  const auto primitive = find_primitive(key_of("integer layer", {}, {m, k, n, bias != nullptr}), false, [&] {
    dnnl::primitive_attr settings = attributes();
    settings.set_zero_points_mask(DNNL_ARG_SRC, 0);
    settings.set_scales_mask(DNNL_ARG_WEIGHTS, 1 << 1);
    return dnnl::matmul::primitive_desc(engine(), row_major({m, k}, Element::u8), best_layout({k, n}, Element::s8),
                                        bias ? row_major({1, n}) : Layout(), row_major({m, n}), settings);
  });
  const auto given = [&] { return swapped_if(transposed, {k, n}, 0, Element::s8); };
  const Tensor packed = packed_weights(*primitive, weights, transposed, given, KernelContext().product_bits);
  const Layout one_integer = row_major({1}, Element::s32), columns = row_major({n});
  Tensor result(DType::fp32, {m, n});
  primitive->run({{DNNL_ARG_SRC, codes.bytes()},
                  {DNNL_ARG_WEIGHTS, packed.bytes()},
                  {DNNL_ARG_BIAS, bias ? bias->data<float>() : nullptr},
                  {DNNL_ARG_DST, result.mutable_bytes()},
                  {DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC, &zero_point, &one_integer},
                  {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, scales.bytes(), &columns}});
  return result;
}

Tensor onednn_convolution(const Tensor& input, const Datum& weights, const Tensor* bias, const Geometry& geometry,
                          int64_t groups, const KernelContext& context, std::span<const PostOp> post_ops) {
  return run_convolution<dnnl::convolution_forward>(input, weights, bias, geometry, groups, context, post_ops);
}

Tensor onednn_deconvolution(const Tensor& input, const Datum& weights, const Tensor* bias, const Geometry& geometry,
                            int64_t groups, const KernelContext& context) {
  return run_convolution<dnnl::deconvolution_forward>(input, weights, bias, geometry, groups, context, {});
}

std::string take_primitive_name() { return std::exchange(last_primitive_name, {}); }

}  // namespace mpconvert
