// The runtime's convolution kernels compute 16 or 64 output channels at once, so a Conv with fewer leaves lanes idle.
// Folding makes k neighbouring pixels of a row into channels, with the filter shifted for each (a Toeplitz matrix):
//
//   Before:  Conv(w[M, C, h, K], stride s)
//   After:   Conv(w'[k·M, C, h, K + (k − 1)·s], stride k·s) → channels last → Reshape [..., −1, M] → crop → channels
//   first
//
// w' is written as operators on w, which the runtime folds while loading, so the file does not grow. The integer kernel
// also needs a multiple of four input channels, or it falls back to im2col; zero weights take the added ones.
#include <numeric>

#include "graph/node_rewriter.h"
#include "graph/splice.h"
#include "targets/onnxruntime/kernel_forms.h"

namespace mpconvert {
namespace {

// From MLAS's convsym.cpp and snchwc.cpp, for AVX-512.
constexpr int64_t kInputAlignment = 4, kLeastLanes = 16, kMostIntegerLanes = 128, kMostFloatLanes = 32;
constexpr int64_t kFullIntegerKernel = 32;  // output channels from which folding has never paid
constexpr int64_t kFirstOpset = 13;         // whose Pad, Tile and Slice take integers of every width

class PixelFolder {
 public:
  PixelFolder(Node& conv, Node& last, Shape filters, int64_t pixels, int64_t opset)
      : conv_(conv), last_(last), to_(conv, opset), filters_(std::move(filters)), pixels_(pixels) {
    strides_ = conv.integers("strides", Shape(rank_ - 2, 1));
    pads_ = conv.integers("pads", Shape(2 * (rank_ - 2), 0));
  }

  void run() {
    const Node* input = dequantizer_of(conv_.input(0));
    Value* data = input ? input->input(0) : conv_.input(0);
    const int64_t added = input ? -filters_[1] & (kInputAlignment - 1) : 0;
    if (added > 0) conv_.set_input(0, dequantize_like(*input, pad(data, added, 0), 1));
    const Node* weights = dequantizer_of(conv_.input(1));
    Value* shifted = toeplitz(weights ? weights->input(0) : conv_.input(1), added);
    conv_.set_input(1, weights ? dequantize_like(*weights, shifted, pixels_) : shifted);
    if (pixels_ == 1) return;
    if (const Node* bias = dequantizer_of(conv_.input(2))) {
      conv_.set_input(2, dequantize_like(*bias, repeat(bias->input(0), pixels_), pixels_));
    } else if (conv_.input(2)) {
      conv_.set_input(2, repeat(conv_.input(2), pixels_));
    }
    unfold(*data);
    pads_.back() += (pixels_ - 1) * strides_.back();
    strides_.back() *= pixels_;
    conv_.attributes["pads"] = pads_;
    conv_.attributes["strides"] = strides_;
    conv_.attributes.erase("kernel_shape");
    conv_.attributes.erase("auto_pad");
  }

 private:
  Value* pad(Value* x, int64_t channels, int64_t columns) const {
    Shape pads(2 * rank_, 0);
    pads[rank_ + 1] = channels;
    pads.back() = columns;
    return channels + columns == 0 ? x : to_.emit("Pad", {x, to_.integers(pads)});
  }

  // A scale or zero point for the whole tensor stays as it is.
  Value* repeat(Value* x, int64_t times) const {
    const bool is_scalar = x->type.shape && x->type.shape->empty();
    return is_scalar || times == 1 ? x : to_.emit("Tile", {x, to_.integers({times})});
  }

  Value* dequantize_like(const Node& model, Value* codes, int64_t times) const {
    std::vector<Value*> inputs{codes, repeat(model.input(1), times)};
    if (model.input(2)) inputs.push_back(repeat(model.input(2), times));
    return to_.emit("DequantizeLinear", inputs, model.attributes);
  }

  // Rows of K + k·s weights, laid end to end and cut again every K + (k − 1)·s, each start s later than the last.
  Value* toeplitz(Value* weights, int64_t added_channels) const {
    if (pixels_ == 1) return pad(weights, added_channels, 0);
    const int64_t stride = strides_.back(), width = filters_.back() + (pixels_ - 1) * stride;
    Value* rows =
        to_.emit("Reshape", {pad(weights, added_channels, pixels_ * stride), to_.integers({-1, width + stride})});
    rows = to_.slice(to_.emit("Tile", {rows, to_.integers({1, pixels_})}), {0}, {pixels_ * width}, {1});
    rows = to_.transpose(to_.emit("Reshape", {rows, to_.integers({-1, pixels_, width})}), {1, 0, 2});
    Shape shape = filters_;
    shape[0] *= pixels_, shape[1] += added_channels, shape.back() = width;
    return to_.emit("Reshape", {rows, to_.integers(shape)});
  }

  Value* output_width(Value& data) const {
    const int64_t stride = strides_.back(), extra = pads_[rank_ - 3] + pads_.back() - filters_.back() + stride;
    const int64_t width = data.type.shape && std::ssize(*data.type.shape) == rank_ ? data.type.shape->back().size : -1;
    if (width >= 0) return to_.integers({(width + extra) / stride});
    Value* found = to_.slice(to_.emit("Shape", {&data}), {rank_ - 1}, {rank_}, {0});
    return to_.emit("Div", {to_.emit("Add", {found, to_.integers({extra})}), to_.integers({stride})});
  }

  // After `last_`, so that the activation and the Q still fuse into the Conv.
  void unfold(Value& data) const {
    Value& result = *last_.output();
    detach_result(result, "_folded");
    for (Node* node = &conv_;; node = node->output()->sole_reader()) {
      Value& between = *node->output();
      between.name = between.graph().unique_value_name(conv_.name), between.origin.clear(), between.extras.clear();
      between.type.shape.reset();
      if (node == &last_) break;
      between.sole_reader()->name = between.graph().unique_node_name(conv_.name);
    }
    Node* position = last_.next();
    Value* x = last_.output();
    const auto then = [&](const char* op_type, std::vector<Value*> operands, Attributes attributes = {}) {
      operands.insert(operands.begin(), x);
      x = last_.graph().emit(position, op_type, conv_.name, operands, {}, std::move(attributes));
    };
    Shape rows(rank_, 0);
    rows[rank_ - 2] = -1, rows.back() = filters_[0];
    then("Transpose", {}, {{"perm", rank_ == 4 ? Shape{0, 2, 3, 1} : Shape{0, 2, 1}}});
    then("Reshape", {to_.integers(rows)});
    then("Slice", {to_.integers({0}), output_width(data), to_.integers({rank_ - 2})});
    then("Transpose", {}, {{"perm", rank_ == 4 ? Shape{0, 3, 1, 2} : Shape{0, 2, 1}}});
    x->producer()->set_output(0, &result);
  }

  Node &conv_, &last_;
  NodeRewriter to_;
  Shape filters_, strides_, pads_;
  int64_t pixels_, rank_ = std::ssize(filters_);
};

}  // namespace

std::vector<int> foldable_pixels(const Node& node, bool is_quantized, const TargetProfile& target) {
  const Weight* weights = node.is("Conv") ? node.constant_input(1) : nullptr;
  if (!weights || weights->shape().size() > 4 || node.integer("group", 1) != 1 ||
      node.integers("dilations", {1}).back() != 1 || node.text("auto_pad", "NOTSET").starts_with("SAME")) {
    return {};
  }
  const int64_t outputs = weights->shape()[0], inputs = weights->shape()[1];
  // Padding would change which weights are paired in a sum that can saturate.
  if (is_quantized && inputs > 1 && inputs % 2 == 1 && target.saturation != Pairing::none) return {};
  std::vector<int> choices;
  if (is_quantized && inputs % kInputAlignment != 0) choices.push_back(1);
  if (outputs >= (is_quantized ? kFullIntegerKernel : kLeastLanes) || weights->shape().back() == 1) return choices;
  for (int pixels = 2; pixels * outputs <= (is_quantized ? kMostIntegerLanes : kMostFloatLanes); pixels *= 2) {
    if (pixels * outputs >= kLeastLanes) choices.push_back(pixels);
  }
  return choices;
}

std::string folded_name(const std::string& name) { return short_stem(name) + "_fold"; }

void fold_pixels(Node& conv, const Shape& filters, int pixels, int64_t opset) {
  Node* last = &conv;
  const auto extend = [&](bool (*fuses)(const Node&)) {
    Node* reader = last->output()->sole_reader();
    if (reader && &reader->graph() == &conv.graph() && reader->input(0) == last->output() && fuses(*reader))
      last = reader;
  };
  extend([](const Node& node) { return has_trait(node, kClamps); });
  const Node* input = dequantizer_of(conv.input(0));
  if (input)
    extend([](const Node& node) {
      return node.is("QuantizeLinear") && node.constant_input(1) && node.constant_input(1)->size() == 1;
    });
  const bool is_integer = input && dequantizer_of(conv.input(1)) && last->is("QuantizeLinear");
  const bool is_float = !input && !dequantizer_of(conv.input(1)) && pixels > 1;
  if (opset < kFirstOpset || !(is_integer || is_float)) return;
  conv.name = conv.graph().unique_node_name(folded_name(conv.name));
  PixelFolder(conv, *last, filters, pixels, opset).run();
}

}  // namespace mpconvert
