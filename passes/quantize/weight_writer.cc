#include "passes/quantize/weight_writer.h"

#include <numeric>
#include "core/cast.h"
#include "core/hash.h"
#include "core/text.h"
#include "graph/splice.h"

namespace mpconvert {
namespace {

constexpr int kUnsignedShift = 128, kNibbleShift = 8;

const Value& replaced(const WeightSite& site) { return *site.use.node->input(site.use.index); }

std::string weight_stem(const WeightSite& site) { return short_stem(site.weight.constant->name); }

Value* transpose_if(bool wanted, Node& node, Value* matrix, const std::string& stem) {
  if (!wanted) return matrix;
  const Shape shape = *matrix->type.static_shape();
  return node.graph().emit(&node, "Transpose", stem + "_t", {matrix},
                           ValueType::tensor(matrix->dtype(), {shape[1], shape[0]}));
}

}  // namespace

// Flipping the sign bit of a two's complement code adds the zero point.
Weight unsigned_codes(const Weight& codes, const Shape& shape) {
  const auto make = [codes, shape, signs = static_cast<std::byte>(info(codes.dtype()).bits == 4 ? 0x88 : 0x80)] {
    const Tensor source = codes.load();
    Tensor result(DType::uint8, shape);
    std::transform(source.bytes(), source.bytes() + result.size(), result.mutable_bytes(),
                   [signs](std::byte code) { return code ^ signs; });
    return result;
  };
  return Weight::deferred(DType::uint8, shape, make, mix(codes.id(), cat("unsigned", shape)));
}

Graph& home_of(const WeightSite& site) {
  const Value* value = &replaced(site);
  while (value->producer()) value = value->producer()->input(0);
  return value->graph();
}

std::vector<float> WeightWriter::channel_scales(const WeightSite& site) {
  std::vector<float> scales = to_floats(site.codes.scales.load());
  for (float& scale : scales) scale *= replaced(site).scale * site.factor;
  return scales;
}

Value* WeightWriter::block_scales(const WeightSite& site, Graph& home, bool transposed, const std::string& stem) {
  Node& node = *site.use.node;
  const QuantizedWeight& codes = site.codes;
  const DType dtype = replaced(site).dtype(), coded = codes.rules.type.scale_codes;
  const float factor = replaced(site).scale * site.factor;
  const auto store = [&](const Weight& scales) {
    return transpose_if(transposed, node, writer_.constant(home, stem + "_s", scales), stem);
  };
  if (coded != DType::undefined) {
    const float unit = codes.bounds.tensor_scale;
    const auto encode = [scales = codes.scales.converted(DType::fp32, 1 / unit), coded] {
      return cast(scales.load(), coded);
    };
    Value* stored = store(Weight::deferred(coded, codes.scales.shape(), encode, mix(codes.scales.id(), "coded")));
    return node.graph().emit(&node, "DequantizeLinear", stem + "_sdq",
                             {stored, writer_.floats(node.graph(), stem + "_g", {unit * factor}, {}, dtype)},
                             ValueType::tensor(dtype, *stored->type.static_shape()));
  }
  const bool is_narrower = target_.computes_on_codes && codes.rules.type.scale_dtype == DType::fp16 &&
                           dtype == DType::fp32 && factor == codes.rules.range_scale;
  return emit_cast(node.graph(), &node, store(codes.scales.converted(is_narrower ? DType::fp16 : dtype, factor)), dtype,
                   stem + "_sc");
}

// Each reader gets its own DequantizeLinear, as runtimes fuse only those with a single reader.
void WeightWriter::dequantize(const WeightSite& site, bool integer_kernel, bool as_unsigned) {
  Node& node = *site.use.node;
  Graph& graph = node.graph();
  const WeightOperand& weight = site.weight;
  const CodeRules& rules = site.codes.rules;
  const DType dtype = replaced(site).dtype();
  const std::string stem = weight_stem(site);
  const bool is_factor = weight.role == WeightRole::factor, has_blocks = rules.type.has_blocks();
  // Low-bit kernels take [depth, channels].
  const bool drops_transb = is_factor && (!integer_kernel || has_blocks) && node.integer("transB", 0) != 0;
  if (drops_transb) node.attributes.erase("transB");
  const bool transposed = (weight.transposed != rules.transposed) != drops_transb;
  Graph& home = integer_kernel || transposed || !is_factor ? home_of(site) : graph;

  Weight codes = as_unsigned ? unsigned_codes(site.codes.codes, site.codes.codes.shape()) : site.codes.codes;
  // Channels that span several axes need one of their own.
  if (rules.type.block == QuantType::kPerChannel && !weight.axis) {
    const Shape rows{weight.matrix.channels, weight.matrix.columns()};
    codes = Weight::deferred(
        codes.dtype(), rows, [codes, rows] { return codes.load().reshaped(rows); }, mix(codes.id(), "rows"));
  }
  std::vector<Value*> inputs{transpose_if(transposed, node, writer_.constant(home, stem + "_q", codes), stem)};
  const int64_t channel_axis = drops_transb ? 1 : weight.axis.value_or(0);
  Attributes attributes;
  if (has_blocks) {
    inputs.push_back(block_scales(site, home, transposed, stem));
    if (const auto& points = site.codes.zero_points) {
      inputs.push_back(transpose_if(transposed, node, writer_.constant(home, stem + "_zp", *points), stem));
    }
    attributes = {{"axis", 1 - channel_axis}, {"block_size", rules.type.block}};
  } else {
    const std::vector<float> scales = channel_scales(site);
    const Shape shape = vector_shape(scales.size());
    inputs.push_back(writer_.floats(integer_kernel ? home : graph, stem + "_s", scales, shape, dtype));
    if (integer_kernel)
      inputs.push_back(writer_.zero_points(graph, codes.dtype(), as_unsigned ? kUnsignedShift : 0, shape));
    if (!shape.empty()) attributes["axis"] = channel_axis;
  }
  Value* restored = graph.emit(&node, "DequantizeLinear", stem + "_dq", inputs,
                               ValueType::tensor(dtype, *inputs[0]->type.static_shape()), attributes);
  if (!is_factor && !weight.transposed) {
    restored = emit_reshape(graph, &node, restored, weight.constant->constant->shape(), stem + "_r");
  }
  node.set_input(site.use.index, restored);
}

void WeightWriter::expand(const WeightSite& site) {
  Node& node = *site.use.node;
  Graph& home = home_of(site);
  const Weight& codes = site.codes.codes;
  const WeightMatrix& matrix = site.weight.matrix;
  const DType dtype = replaced(site).dtype();
  const std::string stem = weight_stem(site);
  const std::vector<float> scales = channel_scales(site);
  // The axes of the channels keep their sizes, and the others become 1.
  Shape shape = scales.size() == 1 ? Shape{} : codes.shape();
  const int64_t inner = site.codes.rules.transposed ? matrix.outer : matrix.inner;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= codes.shape()[axis]) {
    if (stride < inner || stride >= inner * matrix.channels) shape[axis] = 1;
  }
  Value *stored = writer_.constant(home, stem + "_q", codes),
        *factors = writer_.floats(home, stem + "_s", scales, shape, dtype);
  Value*& restored = expanded_[{stored, factors}];
  if (!restored) {
    // In the weight's own graph, so that all of its readers share one copy.
    Node* position = &node;
    while (&position->graph() != &home) position = position->graph().parent();
    if (site.weight.constant->uses().size() > 1 || site.weight.transposed) position = home.first_node();
    Value* wide = emit_cast(home, position, stored, dtype, stem + "_c");
    restored = home.emit(position, "Mul", stem + "_dq", {wide, factors}, wide->type);
  }
  node.set_input(site.use.index,
                 transpose_if(site.weight.transposed != site.codes.rules.transposed, node, restored, stem));
}

void WeightWriter::expand_blocks(const WeightSite& site) {
  Node& node = *site.use.node;
  Graph &graph = node.graph(), &home = home_of(site);
  const std::string stem = weight_stem(site);
  const auto emit = [&](const char* op_type, const std::vector<Value*>& inputs, const Shape& shape,
                        Attributes attributes = {}) {
    return graph.emit(&node, op_type, stem + "_x", inputs, ValueType::tensor(inputs[0]->dtype(), shape),
                      std::move(attributes));
  };
  const auto small = [&](const Tensor& tensor) { return writer_.constant(graph, "nibble", tensor); };
  const auto in_fp32 = [&](Value* value) { return emit_cast(graph, &node, value, DType::fp32, stem + "_c"); };

  // A row is cut into runs that lie within one block each, also where the last block is short.
  const int64_t rows = site.weight.matrix.channels, columns = site.weight.matrix.columns();
  const int64_t block = site.codes.rules.type.block, run = columns <= block ? columns : std::gcd(columns, block);
  const Shape runs{rows, columns / run, run}, pairs{(rows * columns + 1) / 2, 2};
  std::vector<int32_t> blocks;
  for (int64_t column = 0; column < columns; column += run) blocks.push_back(static_cast<int32_t>(column / block));
  const auto of_each_run = [&](Value* of_blocks) {
    return emit("Gather", {in_fp32(of_blocks), small(Tensor::from({runs[1], 1}, blocks))}, {rows, runs[1], 1},
                {{"axis", int64_t{1}}});
  };

  // ONNX Runtime has no Cast from int4 before release 1.23.
  Value* codes = writer_.constant(home, stem + "_q", unsigned_codes(site.codes.codes, {pairs[0], 1}));
  codes =
      emit("BitShift", {codes, small(Tensor::vector<uint8_t>({0, 4}))}, pairs, {{"direction", std::string("RIGHT")}});
  codes = emit("BitwiseAnd", {codes, small(Tensor::scalar<uint8_t>(15))}, pairs);
  if (rows * columns % 2 == 1) {
    codes = emit("Slice",
                 {emit_reshape(graph, &node, codes, {2 * pairs[0]}, stem + "_r"), small(Tensor::vector<int64_t>({0})),
                  small(Tensor::vector<int64_t>({-1}))},
                 {rows * columns});
  }
  codes = in_fp32(emit_reshape(graph, &node, codes, runs, stem + "_r"));
  const Weight& signed_points = *site.codes.zero_points;
  const auto shift = [signed_points] {
    Tensor points = cast(signed_points.load(), dtype_of<int8_t>());
    for (int8_t& point : points.mutable_values<int8_t>()) point = static_cast<int8_t>(point + kNibbleShift);
    return points;
  };
  Value* points = writer_.constant(
      home, stem + "_zp",
      Weight::deferred(dtype_of<int8_t>(), signed_points.shape(), shift, mix(signed_points.id(), "nibbles")));
  Value* values =
      emit("Mul", {emit("Sub", {codes, of_each_run(points)}, runs), of_each_run(block_scales(site, home, false, stem))},
           runs);
  values = emit_reshape(graph, &node, values, site.weight.constant->constant->shape(), stem + "_r");
  node.set_input(site.use.index, emit_cast(graph, &node, values, replaced(site).dtype(), stem + "_c"));
}

void WeightWriter::look_up(const WeightSite& site) {
  Node& gather = *site.use.node;
  Graph &graph = gather.graph(), &home = home_of(site);
  Value& result = *gather.output();
  Node* position = gather.next();
  const std::string stem = weight_stem(site);
  const std::vector<float> scales = channel_scales(site);
  gather.set_input(0, writer_.constant(home, stem + "_q", site.codes.codes));
  Value* rows = detach_result(result, "_q");
  rows->type.dtype = site.codes.rules.type.storage;
  Value* wide = emit_cast(graph, position, rows, result.dtype(), stem + "_c");
  const Shape shape = scales.size() == 1 ? Shape{} : Shape{std::ssize(scales), 1};
  Value* factors = writer_.floats(home, stem + "_s", scales, shape, result.dtype());
  if (!shape.empty()) {
    ValueType type = result.type;
    if (type.shape) type.shape->back() = {1};
    factors = graph.emit(position, "Gather", stem + "_rs", {factors, gather.input(1)}, type);
  }
  produce(result, position, "Mul", "_dq", {wide, factors});
}

}  // namespace mpconvert
