#include "passes/analysis/open_axes.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "core/cast.h"
#include "data/signature.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

// Null if the rank is not known, or has no such axis.
const Dim* dim_at(const Value& value, int64_t axis) {
  const auto& shape = value.type.shape;
  if (!shape || axis < -std::ssize(*shape) || axis >= std::ssize(*shape)) return nullptr;
  return &(*shape)[axis < 0 ? axis + std::ssize(*shape) : axis];
}

bool is_unknown_size(const Dim& dim) { return dim.size < 0; }

Shape listed_in(const Node& node, size_t input) {
  return node.constant_input(input) ? to_integers(node.constant_input(input)->load()) : Shape{};
}

// Inference often loses the size of attention's heads. What is summed or scaled on the way to a Softmax is that.
bool leads_to_softmax(const Value* value, Traits through) {
  constexpr int kFarthest = 10;  // nodes: PyTorch writes the scale of the queries and keys in 8
  return reaches(value, through | kElementwise | kReshapes, kFarthest,
                 [](const Node& node) { return has_trait(node, kSoftmax); });
}

// Attention among channels sums over the pixels, and has scores of a fixed size.
bool scores_tokens(const Node& product) {
  const Dim *rows = dim_at(*product.output(), -2), *columns = dim_at(*product.output(), -1);
  return !(rows && columns && rows->size >= 0 && columns->size >= 0) && leads_to_softmax(product.output(), 0);
}

// (x · down) · up, with both matrices fed. Their open axis is the adapter's rank, which its weights are scaled for.
bool is_low_rank_pair(const Node& node) {
  const Node* down = producer_through(node.input(0), kSelects | kMultiplies);
  const auto is_fed = [](const Value* value) {
    if (value->producer() && has_trait(*value->producer(), kCasts | kRearranges)) value = value->producer()->input(0);
    const auto& shape = value->type.shape;
    return value->is_input() && shape && shape->size() == 2 && std::ranges::count_if(*shape, is_unknown_size) == 1;
  };
  return down && has_trait(*down, kMatMulOrGemm) && is_fed(down->input(1)) && is_fed(node.input(1)) &&
         down->input(0) != node.input(1);
}

bool may_hold_batch(const std::vector<ModelInput>& inputs) {
  bool has_single = false, has_several = inputs.empty();
  for (const ModelInput& input : inputs) {
    if (input.has_default || (input.type.shape && input.rank() == 0)) continue;
    const int64_t size = input.type.shape ? input.dim(input.sequence_first && input.rank() > 2).size : -1;
    if (size < 0) return true;
    if (input.rank() > 1) (size == 1 ? has_single : has_several) = true;
  }
  return has_several && !has_single;
}

}  // namespace

int64_t summed_axis(const Node& node, size_t input) {
  const auto& shape = node.input(input)->type.shape;
  if (shape && shape->size() == 1) return -1;
  return (input == 0) == (node.integer(input == 0 ? "transA" : "transB", 0) == 0) ? -1 : -2;
}

Shape reduced_axes(const Node& node) { return node.input(1) ? listed_in(node, 1) : node.integers("axes"); }

OpenAxes::OpenAxes(const Model& model) : opset_(model.opset()) {
  std::vector<ModelInput> inputs = signature_of(model)->inputs;
  for (const Value* value : model.graph->required_inputs()) {
    // --fix-shapes may have closed axes since the signature was inferred.
    const auto described = std::ranges::find(inputs, value->name, &ModelInput::name);
    if (described != inputs.end()) described->type = value->type;
    has_open_inner_ |= !value->type.shape || (described != inputs.end() && described->role == InputRole::sizes);
    for (int64_t axis = 0; const Dim* dim = dim_at(*value, axis); ++axis) {
      if (dim->size >= 0) continue;
      (axis == 0 ? has_open_ : has_open_inner_) = true;
      if (!dim->symbol.empty()) symbols_.insert(dim->symbol);
    }
  }
  // These give results whose size follows from the data.
  for (const Node* node : model.graph->all_nodes()) has_open_ |= node->is_any({"NonZero", "Compress", "Unique"});
  has_open_ |= has_open_inner_;
  has_batch_ = may_hold_batch(inputs);
}

bool OpenAxes::is_inputs_axis(const Value& value, int64_t axis) const {
  const Dim* dim = dim_at(value, axis);
  return dim && dim->size < 0 && symbols_.contains(dim->symbol);
}

bool OpenAxes::is_open(const Value& value, int64_t axis) const {
  const Dim* dim = dim_at(value, axis);
  if (!dim) return !value.type.shape && (has_open_inner_ || (has_open_ && axis == 0));
  if (dim->size >= 0 || !has_open_) return false;
  // With only the batch open, a later unknown size is one that inference lost.
  return has_open_inner_ || is_inputs_axis(value, axis) ||
         dim == &*std::ranges::find_if(*value.type.shape, is_unknown_size);
}

bool OpenAxes::any_open(const Value& value) const { return has_open_ && !value.type.static_shape(); }

bool OpenAxes::contracts_open(const Node& node) const {
  bool is_possible = false, is_certain = false;
  for (const size_t input : {0, 1}) {
    const Value& operand = *node.input(input);
    const int64_t axis = summed_axis(node, input);
    if (const Dim* dim = dim_at(operand, axis); dim && dim->size >= 0) return false;
    is_possible |= is_open(operand, axis);
    is_certain |= is_inputs_axis(operand, axis);
  }
  return is_possible && !is_low_rank_pair(node) && (is_certain || !scores_tokens(node));
}

bool OpenAxes::einsum_contracts_open(const Node& node) const {
  std::string equation = node.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string operands = equation.substr(0, arrow);
  std::map<char, bool> open_labels;
  size_t input = 0;
  for (const auto part : std::views::split(operands, ',')) {
    const std::string_view term(part.begin(), part.end());
    const Value* operand = node.input(input++);
    for (size_t at = 0; operand && at < term.size(); ++at) {
      const bool is_summed = arrow == std::string::npos ? std::ranges::count(operands, term[at]) > 1
                                                        : equation.find(term[at], arrow) == std::string::npos;
      if (term[at] == '.' || !is_summed) continue;
      const int64_t axis = static_cast<int64_t>(at) - (term.find('.') < at ? std::ssize(term) : 0);
      open_labels.try_emplace(term[at], true).first->second &= is_open(*operand, axis);
    }
  }
  return std::ranges::any_of(open_labels, [](const auto& label) { return label.second; }) && !scores_tokens(node);
}

bool OpenAxes::gathers_open(const Node& node) const {
  constexpr int64_t kSoftmaxAlongOneAxisOpset = 13, kFourierAxisAsInputOpset = 20;
  if (!has_open_ || !node.input(0) || !node.domain.empty()) return false;
  const Value& data = *node.input(0);
  const auto is_open_from = [&](const Value& value, int64_t axis) {
    if (!value.type.shape) return has_open_inner_;
    for (axis += axis < 0 ? std::ssize(*value.type.shape) : 0; dim_at(value, axis); ++axis) {
      if (is_open(value, axis)) return true;
    }
    return false;
  };
  if (has_trait(node, kMatMulOrGemm)) return contracts_open(node);
  if (node.is("Einsum")) return einsum_contracts_open(node);
  if (has_trait(node, kConvolution))
    return !node.has("kernel_shape") && node.input(1)->type.shape && is_open_from(*node.input(1), 2);
  if (node.is_any({"GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"})) return is_open_from(data, 2);
  if (node.is_any({"ArgMax", "ArgMin"})) return is_open(data, node.integer("axis", 0));
  if (has_trait(node, kSoftmax)) {
    return opset_ < kSoftmaxAlongOneAxisOpset ? is_open_from(data, node.integer("axis", 1))
                                              : is_open(data, node.integer("axis", -1));
  }
  if (node.is("DFT")) {
    const Shape axis = listed_in(node, 2);
    return !node.constant_input(1) &&
           is_open(data, axis.empty() ? node.integer("axis", opset_ < kFourierAxisAsInputOpset ? 1 : -2) : axis[0]);
  }
  if (!has_trait(node, kReduces | kPlainSum)) return false;
  const Shape axes = reduced_axes(node);
  return axes.empty() ? any_open(data) && (node.input(1) || node.integer("noop_with_empty_axes", 0) == 0)
                      : std::ranges::any_of(axes, [&](int64_t axis) { return is_open(data, axis); });
}

std::optional<bool> OpenAxes::reads_open_size(const Node& node) const {
  if (node.is("Size")) return any_open(*node.input(0));
  const Node* shape = node.is("Shape") ? &node : node.is_any({"Gather", "Slice"}) ? node.input(0)->producer() : nullptr;
  if (!shape || !shape->is("Shape")) return std::nullopt;
  const Value& data = *shape->input(0);
  if (!data.type.shape) return any_open(data) && !leads_to_softmax(node.output(), kMatMulOrGemm);
  Shape axes(data.type.shape->size());
  std::ranges::generate(axes, [axis = int64_t{0}]() mutable { return axis++; });
  const auto cut = [&](int64_t start, int64_t end) {
    const auto place = [size = std::ssize(axes)](int64_t at) {
      return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
    };
    axes = Shape(axes.begin() + place(start), axes.begin() + std::max(place(start), place(end)));
  };
  cut(shape->integer("start", 0), shape->integer("end", INT64_MAX));
  const Shape first = node.has("starts") ? node.integers("starts") : listed_in(node, 1),
              ends = node.has("ends") ? node.integers("ends") : listed_in(node, 2);
  if (node.is("Gather") && first.size() == 1) cut(first[0], first[0] == -1 ? INT64_MAX : first[0] + 1);
  if (first.size() == 1 && ends.size() == 1 && (!node.input(4) || listed_in(node, 4) == Shape{1}))
    cut(first[0], ends[0]);
  return std::ranges::any_of(axes, [&](int64_t axis) {
    return is_open(data, axis) && (is_inputs_axis(data, axis) || !leads_to_softmax(node.output(), kMatMulOrGemm));
  });
}

}  // namespace mpconvert
