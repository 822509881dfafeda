// RNN, GRU and LSTM.
//
// Each gate's values for the whole batch lie together, so that the element-wise steps run over long arrays.
#include <algorithm>
#include <cmath>

#include "kernels/arguments.h"
#include "kernels/gemm.h"
#include "kernels/movement/copy.h"
#include "kernels/recurrent/gates.h"

namespace mpconvert {
namespace {

// The value is the number of gates.
enum class Cell : uint8_t { rnn = 1, gru = 3, lstm = 4 };
enum class Direction : uint8_t { forward, reverse, bidirectional };
enum Input : uint8_t { kX, kWeights, kRecurrence, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };

struct CellAttributes {
  Cell cell;
  Direction direction;
  bool batch_first, linear_before_reset, couples_forget;
  float clip;
  std::vector<GateFunction> functions;

  int64_t gates() const { return static_cast<int64_t>(cell); }
  int64_t directions() const { return direction == Direction::bidirectional ? 2 : 1; }
};

// One direction's walk over the sequence.
class Pass {
 public:
  Pass(const CellAttributes& attributes, const Call& call, const Tensor& x, int64_t direction)
      : attributes_(attributes),
        context_(call.context),
        functions_(attributes.functions.data() + direction * (attributes.cell == Cell::lstm  ? 3
                                                              : attributes.cell == Cell::gru ? 2
                                                                                             : 1)),
        steps_(x.dim(0)),
        batch_(x.dim(1)),
        hidden_(call.input(kRecurrence).dim(2)),
        size_(checked_product(batch_, hidden_)),
        recurrence_(parameter(call, kRecurrence, direction)),
        bias_(parameter(call, kBias, direction)),
        peepholes_(parameter(call, kPeepholes, direction)),
        scratch_(DType::fp32, {attributes.gates() * (steps_ + 1) + 1, size_}),
        gates_(scratch_.mutable_data<float>()),
        spare_(gates_ + attributes.gates() * size_),
        projected_(spare_ + size_) {
    project(x, parameter(call, kWeights, direction));
  }

  // Both states are updated in place.
  void step(int64_t time, float* hidden, float* cell) {
    time_ = time;
    if (attributes_.cell == Cell::lstm) return lstm_step(hidden, cell);
    if (attributes_.cell == Cell::gru) return gru_step(hidden);
    recur(hidden, 0, 1);
    activate(0, functions_[0]);
    std::copy_n(gates_, size_, hidden);
  }

 private:
  static const float* parameter(const Call& call, Input index, int64_t direction) {
    const Tensor* tensor = call.optional(index);
    return tensor ? tensor->data<float>() + direction * (tensor->size() / tensor->dim(0)) : nullptr;
  }

  float* gate(int64_t index) const { return gates_ + index * size_; }
  const float* recurrence_bias(int64_t index) const { return bias_ + (attributes_.gates() + index) * hidden_; }

  void add_to_rows(float* values, int64_t rows, const float* row) const {
    for (int64_t i = 0; i < rows; ++i, values += hidden_) {
#pragma omp simd
      for (int64_t k = 0; k < hidden_; ++k) values[k] += row[k];
    }
  }

  // out[gate] = rows * weights[gate]', for `count` gates. A single row needs only one product.
  void multiply(const float* rows, int64_t row_count, int64_t depth, const float* weights, int64_t count,
                float* out) const {
    const int64_t together = row_count == 1 ? count : 1;
    for (int64_t i = 0; i < count; i += together) {
      gemm(false, true, row_count, together * hidden_, depth, 1, rows, weights + i * hidden_ * depth, 0,
           out + i * row_count * hidden_, context_);
    }
  }

  // The input's part of every gate at every step, with the biases that can be added this early.
  void project(const Tensor& x, const float* weights) {
    const int64_t rows = steps_ * batch_;
    multiply(x.data<float>(), rows, x.dim(2), weights, attributes_.gates(), projected_);
    for (int64_t i = 0; bias_ && i < attributes_.gates(); ++i) {
      add_to_rows(projected_ + i * rows * hidden_, rows, bias_ + i * hidden_);
      if (!(attributes_.linear_before_reset && i == 2))
        add_to_rows(projected_ + i * rows * hidden_, rows, recurrence_bias(i));
    }
  }

  void recur(const float* state, int64_t first, int64_t count) const {
    multiply(state, batch_, hidden_, recurrence_ + first * hidden_ * hidden_, count, gate(first));
  }

  // Adds the input's part to `count` gates from `first`, and applies the function.
  void activate(int64_t first, const GateFunction& function, int64_t count = 1) const {
    for (int64_t index = first; index < first + count; ++index) {
      float* values = gate(index);
      const float* input = projected_ + (index * steps_ + time_) * size_;
#pragma omp simd
      for (int64_t i = 0; i < size_; ++i) values[i] += input[i];
    }
    if (const float clip = attributes_.clip; clip < INFINITY) {
      for (float& value : std::span(gate(first), count * size_)) value = std::clamp(value, -clip, clip);
    }
    function(gate(first), count * size_);
  }

  void gru_step(float* hidden) const {
    float *update = gate(0), *reset = gate(1), *candidate = gate(2);
    recur(hidden, 0, attributes_.linear_before_reset ? 3 : 2);
    activate(0, functions_[0], 2);
    if (attributes_.linear_before_reset) {
      if (bias_) add_to_rows(candidate, batch_, recurrence_bias(2));
#pragma omp simd
      for (int64_t i = 0; i < size_; ++i) candidate[i] *= reset[i];
    } else {
#pragma omp simd
      for (int64_t i = 0; i < size_; ++i) spare_[i] = reset[i] * hidden[i];
      recur(spare_, 2, 1);
    }
    activate(2, functions_[1]);
#pragma omp simd
    for (int64_t i = 0; i < size_; ++i) hidden[i] = (1 - update[i]) * candidate[i] + update[i] * hidden[i];
  }

  void peep(int64_t index, const float* cell) const {
    for (int64_t i = 0; i < size_; ++i) gate(index)[i] += peepholes_[index * hidden_ + i % hidden_] * cell[i];
  }

  void lstm_step(float* hidden, float* cell) const {
    float *input = gate(0), *output = gate(1), *forget = gate(2), *candidate = gate(3);
    recur(hidden, 0, 4);
    for (const int64_t index : {0, 2}) {
      if (peepholes_) peep(index, cell);
      activate(index, functions_[0]);
    }
    if (attributes_.couples_forget) std::transform(input, input + size_, forget, [](float value) { return 1 - value; });
    activate(3, functions_[1]);
#pragma omp simd
    for (int64_t i = 0; i < size_; ++i) hidden[i] = cell[i] = forget[i] * cell[i] + input[i] * candidate[i];
    if (peepholes_) peep(1, cell);
    activate(1, functions_[0]);
    functions_[2](hidden, size_);
#pragma omp simd
    for (int64_t i = 0; i < size_; ++i) hidden[i] *= output[i];
  }

  const CellAttributes& attributes_;
  const KernelContext* context_;
  const GateFunction* functions_;
  int64_t steps_, batch_, hidden_, size_, time_ = 0;
  const float *recurrence_, *bias_, *peepholes_;
  Tensor scratch_;
  float *gates_, *spare_, *projected_;
};

Tensor swap_leading_axes(const Tensor& tensor) { return transpose(tensor, {1, 0, 2}); }

// A state of our own to update, as [directions, batch, hidden].
Tensor initial_state(const Call& call, Input index, const Shape& shape, bool batch_first) {
  if (!call.optional(index)) return Tensor::zeros(DType::fp32, shape);
  require_rank(call.input(index), 3, "an initial state");
  const Tensor state = batch_first ? swap_leading_axes(call.input(index)) : call.input(index);
  require_shape(state, shape, "an initial state");
  return state.clone();
}

std::vector<int64_t> sequence_lengths(const Call& call, int64_t steps, int64_t batch) {
  if (!call.optional(kLengths)) return std::vector<int64_t>(batch, steps);
  require_shape(call.input(kLengths), {batch}, "sequence_lens");
  std::vector<int64_t> lengths = to_integers(call.input(kLengths));
  for (const int64_t length : lengths) {
    if (length < 0 || length > steps) throw InputError("sequence length ", length, " is not within 0 to ", steps);
  }
  return lengths;
}

void check_parameters(const CellAttributes& attributes, const Call& call, int64_t features, int64_t hidden) {
  const int64_t directions = attributes.directions(), rows = attributes.gates() * hidden;
  require_shape(call.input(kWeights), {directions, rows, features}, "W");
  require_shape(call.input(kRecurrence), {directions, rows, hidden}, "R");
  if (call.optional(kBias)) require_shape(call.input(kBias), {directions, 2 * rows}, "B");
  if (call.optional(kPeepholes)) require_shape(call.input(kPeepholes), {directions, 3 * hidden}, "P");
}

void run(const CellAttributes& attributes, Call& call) {
  require_rank(call.input(kX), 3, "X");
  const bool batch_first = attributes.batch_first;
  const Tensor x = batch_first ? swap_leading_axes(call.input(kX)) : call.input(kX);
  const int64_t steps = x.dim(0), batch = x.dim(1), hidden = call.input(kRecurrence).dim(2);
  const int64_t directions = attributes.directions();
  check_parameters(attributes, call, x.dim(2), hidden);
  Tensor states[] = {initial_state(call, kInitialHidden, {directions, batch, hidden}, batch_first),
                     initial_state(call, kInitialCell, {directions, batch, hidden}, batch_first)};
  Tensor y(DType::fp32, {steps, directions, batch, hidden});
  const std::vector<int64_t> lengths = sequence_lengths(call, steps, batch);
  const int64_t shortest = batch ? *std::min_element(lengths.begin(), lengths.end()) : 0, size = batch * hidden;

  for (int64_t direction = 0; direction < directions && y.size() > 0; ++direction) {
    Pass pass(attributes, call, x, direction);
    float* state[] = {states[0].mutable_data<float>() + direction * size,
                      states[1].mutable_data<float>() + direction * size};
    std::vector<float> before[2];
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t time = direction == 1 || attributes.direction == Direction::reverse ? steps - 1 - i : i;
      for (int k = 0; time >= shortest && k < 2; ++k) before[k].assign(state[k], state[k] + size);
      pass.step(time, state[0], state[1]);
      float* out = y.mutable_data<float>() + (time * directions + direction) * size;
      std::copy_n(state[0], size, out);
      // Past its end, a sequence keeps its state and outputs zeros.
      for (int64_t item = 0; time >= shortest && item < batch; ++item) {
        if (time < lengths[item]) continue;
        std::fill_n(out + item * hidden, hidden, 0);
        for (int k = 0; k < 2; ++k)
          std::copy_n(lengths[item] ? &before[k][item * hidden] : out + item * hidden, hidden,
                      state[k] + item * hidden);
      }
    }
  }
  call.set(0, batch_first ? transpose(y, {2, 0, 1, 3}) : std::move(y));
  for (int k = 0; k < 2; ++k) call.set(k + 1, batch_first ? swap_leading_axes(states[k]) : std::move(states[k]));
}

Kernel make_recurrent(Setup& setup, Cell cell, const std::vector<std::string>& default_functions) {
  require_compute_float(setup);
  setup.ignore("hidden_size");  // R's shape says the same
  CellAttributes attributes{
      .cell = cell,
      .direction = static_cast<Direction>(setup.choice("direction", {"forward", "reverse", "bidirectional"})),
      .batch_first = setup.integer("layout", 0) != 0,
      .linear_before_reset = cell == Cell::gru && setup.integer("linear_before_reset", 0) != 0,
      .couples_forget = cell == Cell::lstm && setup.integer("input_forget", 0) != 0,
      .clip = setup.real("clip", INFINITY),
  };
  if (!(attributes.clip > 0)) throw InputError("clip must be positive, but is ", attributes.clip);
  attributes.functions = read_gate_functions(setup, default_functions, attributes.directions());
  return [attributes](Call& call) { run(attributes, call); };
}

Kernel rnn(Setup& setup) { return make_recurrent(setup, Cell::rnn, {"Tanh"}); }
Kernel gru(Setup& setup) { return make_recurrent(setup, Cell::gru, {"Sigmoid", "Tanh"}); }
Kernel lstm(Setup& setup) { return make_recurrent(setup, Cell::lstm, {"Sigmoid", "Tanh", "Tanh"}); }

constexpr Operator kRecurrentRows[] = {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}};

}  // namespace

OperatorRows recurrent_operators() { return kRecurrentRows; }

}  // namespace mpconvert
