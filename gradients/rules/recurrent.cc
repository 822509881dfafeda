// RNN, GRU and LSTM, by backpropagation through time. The hidden states give all steps' gates at once, which leaves a
// few nodes for each step.
#include <algorithm>

#include "core/cast.h"
#include "gradients/rule.h"
#include "gradients/rules/matrix.h"
#include "graph/unroll_cells.h"

namespace mpconvert {
namespace {

Term sigmoid_slope(Term y) { return y * (1 - y); }
Term tanh_slope(Term y) { return 1 - y * y; }

// One direction of one cell. A sequence is [steps * batch, columns], in the order in which the steps ran.
class CellGradients {
 public:
  enum Input : uint8_t { kX, kWeights, kRecurrence, kBias, kLengths, kHidden, kCell };

  // `states` is the cell's first output.
  CellGradients(Vjp& v, Term states, int64_t direction)
      : v_(v),
        direction_(direction),
        steps_(v.shape()[0]),
        batch_(v.shape()[1]),
        size_(v.shape(kRecurrence)[2]),
        width_(v.shape(kRecurrence)[1]),
        recurrence_(parameter(kRecurrence)),
        states_(sequence(slice(states, 1, direction, 1))),
        previous_(delayed(states_, initial(kHidden))),
        outputs_(v.gradient() ? by_step(sequence(slice(v.gradient(), 1, direction, 1))) : std::vector<Term>(steps_)),
        hidden_(of_direction(v.gradient(1))),
        cell_(of_direction(v.gradient(2))) {}

  void add_gradients() {
    const Term gates = v_.node.is("LSTM") ? lstm() : v_.node.is("GRU") ? gru() : rnn();
    if (v_.wants(kX)) v_.add(kX, in_running_order(times_matrix(gates, parameter(kWeights), false, v_.shape())));
    for (const auto& [input, gradient] : {std::pair(kHidden, hidden_), std::pair(kCell, cell_)}) {
      if (!v_.wants(input)) continue;
      const Shape shape = {1, batch_, size_};
      v_.add(input, embed(reshape(gradient, shape), shape, {direction_, 0, 0}, v_.shape(input)));
    }
  }

 private:
  // These three return the gradients of the input's part of the gates.
  Term rnn() {
    const std::vector<Term> slopes = by_step(tanh_slope(states_));
    return walk_back([&](int64_t time) {
      const Term sum = hidden_ * slopes[time];
      hidden_ = emit("MatMul", {sum, recurrence_});
      return sum;
    });
  }

  Term gru() {
    const bool resets_last = v_.node.integer("linear_before_reset", 0);
    const Term projected = input_part(), recalled = hidden_part(previous_), sum = projected + recalled;
    const Term update = emit("Sigmoid", {gate(sum, 0)}), reset = emit("Sigmoid", {gate(sum, 1)});
    const Term memory = resets_last ? reset * gate(recalled, 2) : gate(hidden_part(reset * previous_), 2);
    const Term fresh = emit("Tanh", {gate(projected, 2) + memory});
    const Term to_update = (previous_ - fresh) * sigmoid_slope(update), to_fresh = (1 - update) * tanh_slope(fresh);
    const std::vector<Term> updates = by_step(update);
    if (resets_last) {
      const Term to_reset = to_fresh * gate(recalled, 2) * sigmoid_slope(reset);
      const std::vector<Term> slopes = by_step(concat({to_update, to_reset, to_fresh * reset}, 1));
      const Term repeated = walk_back([&](int64_t time) {
        const Term thrice = concat({hidden_, hidden_, hidden_}, 1);
        hidden_ = emit("Gemm", {thrice * slopes[time], recurrence_, hidden_ * updates[time]});
        return thrice;
      });
      return repeated * concat({to_update, to_reset, to_fresh}, 1);
    }
    const Term gate_rows = slice(recurrence_, 0, 0, 2 * size_), fresh_rows = slice(recurrence_, 0, 2 * size_, size_);
    const std::vector<Term> slopes = by_step(concat({to_update, previous_ * sigmoid_slope(reset)}, 1));
    const std::vector<Term> resets = by_step(reset), fresh_slopes = by_step(to_fresh);
    return walk_back([&](int64_t time) {
      const Term last_gate = hidden_ * fresh_slopes[time], kept = emit("MatMul", {last_gate, fresh_rows});
      const Term first_gates = concat({hidden_, kept}, 1) * slopes[time];
      hidden_ = emit("Gemm", {first_gates, gate_rows, hidden_ * updates[time] + kept * resets[time]});
      return concat({first_gates, last_gate}, 1);
    });
  }

  Term lstm() {
    const Term sum = input_part() + hidden_part(previous_), open = emit("Sigmoid", {sum});
    const Term input = gate(open, 0), output = gate(open, 1), forget = gate(open, 2),
               fresh = emit("Tanh", {gate(sum, 3)});
    const Term first = initial(kCell);
    const std::vector<Term> forgets = by_step(forget);
    std::vector<Term> contents = by_step(input * fresh);
    for (int64_t time = 0; time < steps_; ++time)
      contents[time] = contents[time] + forgets[time] * (time > 0 ? contents[time - 1] : first);
    const Term cells = concat(contents, 0), squashed = emit("Tanh", {cells});
    const std::vector<Term> to_cell = by_step(output * tanh_slope(squashed));
    const std::vector<Term> slopes =
        by_step(concat({fresh * sigmoid_slope(input), squashed * sigmoid_slope(output),
                        delayed(cells, first) * sigmoid_slope(forget), input * tanh_slope(fresh)},
                       1));
    return walk_back([&](int64_t time) {
      const Term cell = cell_ + hidden_ * to_cell[time], gates = concat({cell, hidden_, cell, cell}, 1) * slopes[time];
      hidden_ = emit("MatMul", {gates, recurrence_});
      cell_ = cell * forgets[time];
      return gates;
    });
  }

  // `step` takes the states' gradients back by one. Returns the sequence of its results.
  Term walk_back(FunctionRef<Term(int64_t)> step) {
    if (!hidden_) hidden_ = states_.zeros({batch_, size_});
    std::vector<Term> results(steps_);
    for (int64_t time = steps_; time-- > 0;) {
      hidden_ = hidden_ + outputs_[time];
      results[time] = step(time);
    }
    return concat(results, 0);
  }

  Term input_part() const { return affine(sequence(v_.input(kX)), parameter(kWeights), 0); }
  Term hidden_part(Term states) const { return affine(states, recurrence_, 1); }
  Term affine(Term x, Term weights, int64_t half) const {
    const Term product = times_matrix(x, weights, true, {steps_ * batch_, width_});
    return v_.node.input(kBias) ? product + slice(slice(v_.input(kBias), 0, direction_, 1), 1, half * width_, width_)
                                : product;
  }

  Term gate(Term gates, int64_t index) const { return slice(gates, 1, index * size_, size_); }
  Term parameter(Input input) const { return reshape(slice(v_.input(input), 0, direction_, 1), {width_, -1}); }
  Term of_direction(Term state) const {
    return state ? reshape(slice(state, 0, direction_, 1), {batch_, size_}) : state;
  }
  Term initial(Input input) const {
    return v_.node.input(input) ? of_direction(v_.input(input)) : states_.zeros({batch_, size_});
  }

  Term in_running_order(Term x) const {
    if (direction_ == 0 && v_.node.text("direction", "") != "reverse") return x;
    return emit("Slice", {x, x.integers({-1}), x.integers({-steps_ - 1}), x.integers({0}), x.integers({-1})});
  }
  Term sequence(Term x) const { return reshape(in_running_order(x), {steps_ * batch_, -1}); }
  Term delayed(Term x, Term first) const { return slice(concat({first, x}, 0), 0, 0, steps_ * batch_); }
  std::vector<Term> by_step(Term x) const {
    std::vector<Term> parts = {emit("Split", {x}, {{"num_outputs", steps_}})};
    while (std::ssize(parts) < steps_) parts.push_back(parts[0].add_sibling(DType::fp32));
    return parts;
  }

  Vjp& v_;
  int64_t direction_, steps_, batch_, size_, width_;
  Term recurrence_, states_, previous_;
  std::vector<Term> outputs_;  // the gradient of each step's output
  Term hidden_, cell_;         // the gradients of the states after the current step
};

void vjp_recurrent(Vjp& v) {
  const auto is_whole = [&](int64_t length) { return length == v.shape()[0]; };
  if (!is_plain_cell(v.node) || !std::ranges::all_of(v.integers("", CellGradients::kLengths), is_whole))
    throw UnsupportedError("a rare kind of cell, or padded sequences");
  std::vector<Term> inputs;
  for (size_t index = 0; !v.node.output() && index < v.node.inputs().size(); ++index) inputs.push_back(v.input(index));
  const Term states = v.node.output() ? v.output() : emit(v.node.op_type, inputs, v.node.attributes);
  for (int64_t direction = 0; direction < v.shape(CellGradients::kWeights)[0]; ++direction)
    CellGradients(v, states, direction).add_gradients();
}

constexpr Rule kRecurrentRules[] = {
    {"GRU LSTM RNN", vjp_recurrent, kReadsInputs | kReadsOutputs, input_bits({1, 2, 3})},
};

}  // namespace

RuleRows recurrent_rules() { return kRecurrentRules; }

}  // namespace mpconvert
