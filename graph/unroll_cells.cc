#include "graph/unroll_cells.h"

#include <algorithm>

#include "graph/node_rewriter.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

enum Input : uint8_t { kX, kW, kR, kBias, kLengths, kHidden, kCell, kPeepholes };

bool can_unroll(const Node& node, int64_t most_steps) {
  const auto is_fp32 = [&](size_t input) {
    return node.constant_input(input) && node.input(input)->dtype() == DType::fp32;
  };
  if (!has_trait(node, kRecurrent) || !is_fp32(kW) || !is_fp32(kR) || (node.input(kBias) && !is_fp32(kBias)))
    return false;
  const std::optional<Shape> shape = node.input(kX)->type.static_shape();
  return shape && shape->size() == 3 && (*shape)[0] > 0 && (*shape)[0] <= most_steps && !node.input(kLengths) &&
         is_plain_cell(node);
}

// One direction of one cell. States are [batch, hidden].
class Unroller {
 public:
  Unroller(const NodeRewriter& out, int64_t direction)
      : out_(out),
        node_(out.node()),
        direction_(direction),
        batch_((*node_.input(kX)->type.shape)[1].size),
        size_(node_.constant_input(kR)->shape().at(2)),
        hidden(state(kHidden)),
        cell(node_.is("LSTM") ? state(kCell) : nullptr) {}

  void step(int64_t time) {
    Value* x = row(node_.input(kX), time);
    const auto sum = [&](int64_t gate) { return out_.emit("Add", {product(x, kW, gate), product(hidden, kR, gate)}); };
    const auto open = [&](int64_t gate) { return out_.emit("Sigmoid", {sum(gate)}); };
    const auto times = [&](Value* left, Value* right) { return out_.emit("Mul", {left, right}); };
    if (node_.is("RNN")) {
      hidden = out_.emit("Tanh", {sum(0)});
    } else if (node_.is("LSTM")) {  // ONNX orders the gates input, output, forget, cell
      cell = out_.emit("Add", {times(open(2), cell), times(open(0), out_.emit("Tanh", {sum(3)}))});
      hidden = times(open(1), out_.emit("Tanh", {cell}));
    } else {  // update, reset, hidden
      Value *update = open(0), *reset = open(1);
      Value* recalled = node_.integer("linear_before_reset", 0) ? times(reset, product(hidden, kR, 2))
                                                                : product(times(reset, hidden), kR, 2);
      Value* fresh = out_.emit("Tanh", {out_.emit("Add", {product(x, kW, 2), recalled})});
      hidden = out_.emit("Add", {fresh, times(update, out_.emit("Sub", {hidden, fresh}))});
    }
  }

 private:
  Value* row(Value* value, int64_t index) const {
    return out_.emit("Reshape", {out_.slice(value, {index}, {index + 1}, {0}), out_.integers({batch_, -1})});
  }

  Value* state(Input input) const {
    return node_.input(input) ? row(node_.input(input), direction_)
                              : out_.constant(Tensor::zeros(DType::fp32, {batch_, size_}));
  }

  Value* product(Value* x, Input weights, int64_t gate) {
    std::vector<Value*>& operands = constants_[{weights, gate}];
    if (operands.empty()) {
      const Weight& all = *node_.constant_input(weights);
      const int64_t rows = all.shape().at(1), depth = all.shape().at(2);
      operands = {out_.constant(
          all.load_part((direction_ * rows + gate * size_) * depth, size_ * depth).reshaped({size_, depth}))};
      if (const Weight* bias = node_.constant_input(kBias)) {
        operands.push_back(
            out_.constant(bias->load_part((2 * direction_ + (weights == kR)) * rows + gate * size_, size_)));
      }
    }
    std::vector<Value*> inputs{x};
    inputs.insert(inputs.end(), operands.begin(), operands.end());
    return out_.emit("Gemm", inputs, {{"transB", int64_t{1}}});
  }

  const NodeRewriter& out_;
  const Node& node_;
  int64_t direction_, batch_, size_;
  std::map<std::pair<Input, int64_t>, std::vector<Value*>> constants_;

 public:
  Value *hidden, *cell;
};

void unroll(Node& node, int64_t opset) {
  const NodeRewriter out(node, opset);
  const auto stack = [&](std::vector<Value*> parts, int64_t axis) {
    for (Value*& part : parts) part = out.unsqueeze(part, {axis});
    return parts.size() == 1 ? parts[0] : out.emit("Concat", parts, {{"axis", axis}});
  };
  const int64_t steps = (*node.input(kX)->type.shape)[0].size;
  std::vector<Value*> sequences, hiddens, cells;
  for (int64_t direction = 0; direction < node.constant_input(kW)->shape().at(0); ++direction) {
    Unroller unroller(out, direction);
    const bool backward = direction == 1 || node.text("direction", "") == "reverse";
    std::vector<Value*> states(steps);
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t time = backward ? steps - 1 - step : step;
      unroller.step(time);
      states[time] = unroller.hidden;
    }
    sequences.push_back(stack(states, 0));
    hiddens.push_back(unroller.hidden);
    cells.push_back(unroller.cell);
  }
  out.replace_with({stack(sequences, 1), stack(hiddens, 0), node.is("LSTM") ? stack(cells, 0) : nullptr});
}

}  // namespace

bool is_plain_cell(const Node& node) {
  const std::vector<std::string> stated = node.texts("activations"), usual{"Sigmoid", "Tanh", "Tanh"};
  const size_t functions = node.is("LSTM") ? 3 : node.is("GRU") ? 2 : 1;
  for (size_t at = 0; at < stated.size(); ++at) {
    if (stated[at] != usual[functions == 1 ? 1 : at % functions]) return false;
  }
  return !node.input(kPeepholes) && !node.has("clip") && node.integer("layout", 0) == 0 &&
         node.integer("input_forget", 0) == 0;
}

size_t unroll_cells(Model& model, int64_t most_steps, FunctionRef<bool(const Node&)> is_wanted) {
  constexpr int64_t kLeastOpset = 13;
  size_t count = 0;
  for (Node* node : model.graph->all_nodes()) {
    if (model.opset() < kLeastOpset || !can_unroll(*node, most_steps) || !is_wanted(*node)) continue;
    unroll(*node, model.opset());
    ++count;
  }
  return count;
}

}  // namespace mpconvert
