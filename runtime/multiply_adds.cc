#include "runtime/multiply_adds.h"

#include <algorithm>

#include "graph/declared_shapes.h"
#include "kernels/operand.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

// Sizes are doubles, which can't overflow, and NaN where they are unknown.
constexpr double kUnknown = __builtin_nan("");

class Sizes {
 public:
  Sizes() = default;
  Sizes(Shape shape, double unknown) : shape_(std::move(shape)), unknown_(unknown) {}

  int64_t rank() const { return shape_ ? static_cast<int64_t>(shape_->size()) : -1; }
  double operator[](int64_t axis) const {
    if (axis < -rank() || axis >= rank()) return kUnknown;
    const int64_t size = (*shape_)[axis < 0 ? axis + rank() : axis];
    return size < 0 ? unknown_ : static_cast<double>(size);
  }
  // The product of the sizes from this axis on.
  double from(int64_t first) const {
    double product = shape_ ? 1 : kUnknown;
    for (int64_t axis = first; axis < rank(); ++axis) product *= (*this)[axis];
    return product;
  }

 private:
  std::optional<Shape> shape_;
  double unknown_ = kUnknown;
};

struct SizedLayer {
  const Node& node;
  FunctionRef<Sizes(size_t)> input;
  Sizes output;
};

template <size_t kWeights>
double forward_convolution(const SizedLayer& p) {
  return p.output.from(0) * p.input(kWeights).from(1);
}

double transposed_convolution(const SizedLayer& p) { return p.input(0).from(0) * p.input(1).from(1); }

double matrix_product(const SizedLayer& p) {
  return p.output.from(0) * p.input(0)[p.node.integer("transA", 0) ? -2 : -1];
}

double recurrent(const SizedLayer& p) {
  return p.input(0)[0] * p.input(0)[1] * (p.input(1).from(0) + p.input(2).from(0));
}

// Scores and weighted values, for inputs with or without an axis of heads.
template <size_t kPastKeys>
double attention_with_past(const SizedLayer& p) {
  const double keys = p.input(1)[-2] + (p.node.input(kPastKeys) ? p.input(kPastKeys)[-2] : 0);
  return keys * (p.input(0).from(0) + p.output.from(0));
}

// Each query meets the cached keys and the new ones. The inputs may be packed, so the output gives the sizes.
double group_query_attention(const SizedLayer& p) {
  return 2 * p.output.from(0) * (p.output[1] + (p.node.input(3) ? p.input(3)[-2] : 0));
}

// The same, after projecting the input to queries, keys and values.
double projecting_attention(const SizedLayer& p) {
  const double tokens = p.input(0)[0] * p.input(0)[1];
  return tokens * p.input(1).from(0) + 2 * p.output.from(0) * p.input(0)[1];
}

// Each token goes through k experts, each of up to three matrices. Quantized ones have scales between them.
template <size_t kStride>
double experts(const SizedLayer& p) {
  double weights = 0;
  for (size_t input = 2; input <= 2 + (2 * kStride); input += kStride)
    weights += p.node.input(input) ? p.input(input).from(1) : 0;
  const double per_element =
      p.node.op_type == "QMoE" ? 8 / static_cast<double>(p.node.integer("expert_weight_bits", 4)) : 1;
  return p.input(1)[0] * static_cast<double>(p.node.integer("k", 1)) * weights * per_element;
}

// One for each combination of its indices. With a single operand it only sums or moves data.
double einsum(const SizedLayer& p) {
  std::string equation = p.node.text("equation", "");
  std::erase(equation, ' ');
  equation = equation.substr(0, equation.find("->")) + ',';
  std::map<char, double> letters;
  double batch = 1;
  size_t operand = 0;
  for (size_t begin = 0, end = 0; (end = equation.find(',', begin)) != std::string::npos; begin = end + 1, ++operand) {
    const Sizes sizes = p.input(operand);
    const std::string term = equation.substr(begin, end - begin);
    const int64_t named = std::count_if(term.begin(), term.end(), [](char letter) { return letter != '.'; });
    double unnamed = sizes.rank() < 0 ? kUnknown : 1;
    int64_t axis = 0;
    for (size_t at = 0; at < term.size(); ++at) {
      if (term[at] == '.') {
        for (int64_t left = sizes.rank() - named; left > 0 && axis < sizes.rank(); --left) unnamed *= sizes[axis++];
        at += 2;
      } else if (const double size = sizes[axis++]; size != 1 && !(letters[term[at]] > 1)) {
        letters[term[at]] = size;
      }
    }
    if (unnamed != 1 && !(unnamed < batch)) batch = unnamed;
  }
  for (const auto& [letter, size] : letters) batch *= size;
  return operand < 2 ? 0 : batch;
}

struct Rule {
  std::string_view name;
  double (*count)(const SizedLayer&);
  std::string_view domain = {};
};

constexpr Rule kRules[] = {
    {"Conv", forward_convolution<1>},
    {"ConvInteger", forward_convolution<1>},
    {"DeformConv", forward_convolution<1>},
    {"QLinearConv", forward_convolution<3>},
    {"ConvTranspose", transposed_convolution},
    {"MatMul", matrix_product},
    {"Gemm", matrix_product},
    {"MatMulInteger", matrix_product},
    {"QLinearMatMul", matrix_product},
    {"Einsum", einsum},
    {"RNN", recurrent},
    {"GRU", recurrent},
    {"LSTM", recurrent},
    {"Attention", attention_with_past<4>},
    {"FusedConv", forward_convolution<1>, "com.microsoft"},
    {"FusedMatMul", matrix_product, "com.microsoft"},
    {"FusedGemm", matrix_product, "com.microsoft"},
    {"MatMulNBits", matrix_product, "com.microsoft"},
    {"GemmFastGelu", matrix_product, "com.microsoft"},
    {"DynamicQuantizeMatMul", matrix_product, "com.microsoft"},
    {"MatMulIntegerToFloat", matrix_product, "com.microsoft"},
    {"GroupQueryAttention", group_query_attention, "com.microsoft"},
    {"MoE", experts<2>, "com.microsoft"},
    {"QMoE", experts<3>, "com.microsoft"},
    {"QAttention", projecting_attention, "com.microsoft"},
    {"MultiHeadAttention", attention_with_past<6>, "com.microsoft"},
    {"Attention", projecting_attention, "com.microsoft"},
};

std::optional<int64_t> count(const SizedLayer& layer) {
  for (const Rule& rule : kRules) {
    if (rule.name != layer.node.op_type || rule.domain != layer.node.domain) continue;
    constexpr double kMost = 0x1p53;
    const double work = rule.count(layer);
    return work >= 0 ? std::optional(static_cast<int64_t>(std::min(work, kMost))) : std::nullopt;
  }
  return 0;
}

}  // namespace

int64_t multiply_adds(const Node& node, const Call& call) {
  const auto sizes_at = [](std::span<const Datum> data, size_t index) {
    return index < data.size() && !data[index].empty() ? Sizes(shape_of(data[index]), kUnknown) : Sizes();
  };
  return count({node, [&](size_t index) { return sizes_at(call.inputs, index); }, sizes_at(call.outputs, 0)})
      .value_or(0);
}

std::optional<int64_t> static_multiply_adds(const Node& node, int64_t unknown_dim) {
  const auto sizes_of = [&](const Value* value) {
    const auto dims = !value ? std::nullopt : value->type.shape ? value->type.shape : declared_type(*value).shape;
    if (!dims) return Sizes();
    Shape shape;
    for (const Dim& dim : *dims) shape.push_back(dim.size);
    return Sizes(shape, unknown_dim > 0 ? static_cast<double>(unknown_dim) : kUnknown);
  };
  return count({node, [&](size_t index) { return sizes_of(node.input(index)); }, sizes_of(node.output())});
}

}  // namespace mpconvert
