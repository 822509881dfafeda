#include "runtime/control_flow.h"

#include <algorithm>
#include <numeric>

#include "core/cast.h"
#include "graph/declared_shapes.h"
#include "kernels/gemm.h"
#include "runtime/execution.h"
#include "runtime/representation.h"

namespace mpconvert {
namespace {

const Graph* read_graph(Setup& setup, std::string_view name, size_t output_count) {
  setup.ignore(name);
  const Graph* graph = setup.node().subgraph(name);
  if (!graph) throw InputError("attribute ", name, " is required");
  if (graph->outputs().size() != output_count) throw InputError(name, " must have ", counted(output_count, "output"));
  return graph;
}

Tensor tensor_of(const Datum& datum) {
  Tensor tensor = canonical(datum).tensor;
  if (!tensor.defined()) throw InputError("expected a tensor");
  return tensor;
}

int64_t integer_of(const Datum& datum) { return to_integer(tensor_of(datum)); }

Tensor move_axis(const Tensor& tensor, int64_t from, int64_t to) {
  Shape perm(tensor.rank());
  std::iota(perm.begin(), perm.end(), 0);
  const auto moved = static_cast<int64_t>(normalize_axis(from, tensor.rank()));
  perm.erase(perm.begin() + moved);
  perm.insert(perm.begin() + static_cast<int64_t>(normalize_axis(to, tensor.rank())), moved);
  return transpose(tensor, perm);
}

Tensor item_of(const Tensor& tensor, int64_t index) {
  if (index >= tensor.dim(0)) throw InputError("the inputs differ in length");
  return tensor.part(index * (tensor.size() / tensor.dim(0)), {tensor.shape().begin() + 1, tensor.shape().end()});
}

// Tensors of one shape, to be joined along a new first axis.
class Stack {
 public:
  void push(const Datum& datum) {
    constexpr size_t kMostBytes = size_t{2} << 30;
    const Tensor& item = items_.emplace_back(tensor_of(datum));
    if (item.dtype() != items_[0].dtype() || item.shape() != items_[0].shape()) {
      throw InputError("an output changes from ", items_[0], " to ", item, " between iterations");
    }
    if (info(item.dtype()).bits < 8) throw_unsupported_dtype(item.dtype());
    if (items_.size() * item.byte_size() > kMostBytes) {
      throw InputError("an output grew past the limit of ", byte_count(kMostBytes), " in ", items_.size(),
                       " iterations");
    }
  }

  // Without items, the declaration of `item_value` tells what they would have been.
  Tensor join(const Value& item_value, bool reversed = false) const {
    Shape shape = {static_cast<int64_t>(items_.size())};
    if (items_.empty()) {
      const ValueType type = declared_type(item_value);
      for (const Dim& dim : type.shape.value_or(std::vector<Dim>())) shape.push_back(std::max<int64_t>(dim.size, 0));
      return {type.dtype == DType::undefined ? DType::fp32 : type.dtype, shape};
    }
    shape.insert(shape.end(), items_[0].shape().begin(), items_[0].shape().end());
    Tensor result(items_[0].dtype(), shape);
    for (size_t index = 0; index < items_.size(); ++index) {
      const Tensor& item = items_[reversed ? items_.size() - 1 - index : index];
      std::memcpy(result.mutable_bytes() + index * item.byte_size(), item.bytes(), item.byte_size());
    }
    return result;
  }

 private:
  std::vector<Tensor> items_;
};

std::vector<const Graph*> read_if(Setup& setup) {
  if (!setup.has_input(0)) throw InputError("the condition is missing");
  return {read_graph(setup, "then_branch", setup.output_count()),
          read_graph(setup, "else_branch", setup.output_count())};
}

void run_if(Execution& execution, const Step& step, Call& call) {
  std::vector<Datum> results = execution.run_body(*step.bodies[integer_of(call.inputs[0]) ? 0 : 1], {}, 0);
  std::move(results.begin(), results.end(), call.outputs.begin());
}

size_t carried_count(size_t input_count) { return std::max<size_t>(input_count, 2) - 2; }

std::vector<const Graph*> read_loop(Setup& setup) {
  if (setup.output_count() < carried_count(setup.input_count())) throw InputError("it has too few outputs");
  return {read_graph(setup, "body", setup.output_count() + 1)};
}

void run_loop(Execution& execution, const Step& step, Call& call) {
  const Block& body = *step.bodies[0];
  const auto given = [&](size_t index) { return index < call.inputs.size() && !call.inputs[index].empty(); };
  const int64_t trips = given(0) ? integer_of(call.inputs[0]) : INT64_MAX;
  const size_t carried = carried_count(call.inputs.size());
  // The condition, then the carried values.
  std::vector<Datum> state = {given(1) ? call.inputs[1] : Datum{Tensor::scalar(true)}};
  state.insert(state.end(), call.inputs.end() - static_cast<int64_t>(carried), call.inputs.end());
  std::vector<Stack> stacks(call.outputs.size() - carried);
  for (int64_t trip = 0; trip < trips && integer_of(state[0]); ++trip) {
    execution.count_iteration();
    state.insert(state.begin(), {Tensor::scalar(trip)});
    state = execution.run_body(body, std::move(state), trip);
    for (size_t index = 0; index < stacks.size(); ++index) stacks[index].push(state[1 + carried + index]);
    state.resize(1 + carried);
  }
  std::move(state.begin() + 1, state.end(), call.outputs.begin());
  for (size_t index = 0; index < stacks.size(); ++index) {
    call.set(carried + index, stacks[index].join(*body.outputs[1 + carried + index]->value));
  }
}

// Opset 8's Scan has a first input for sequence lengths, and a batch axis on everything.
bool is_batched_scan(const Node& node) { return !node.input(0); }

std::vector<const Graph*> read_scan(Setup& setup) {
  for (const char* name :
       {"directions", "scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"}) {
    setup.integers(name);
  }
  const int64_t scanned = setup.integer("num_scan_inputs");
  const int64_t states = static_cast<int64_t>(setup.input_count()) - is_batched_scan(setup.node()) - scanned;
  if (scanned < 1 || states < 0 || states > static_cast<int64_t>(setup.output_count())) {
    throw InputError("num_scan_inputs does not fit the inputs and outputs");
  }
  return {read_graph(setup, "body", setup.output_count())};
}

std::vector<Datum> scan(Execution& execution, const Step& step, std::vector<Datum> state) {
  const Node& node = *step.node;
  const Block& body = *step.bodies[0];
  const auto entry = [&](std::string_view attribute, size_t index) {
    const Shape list = node.integers(attribute);
    return index < list.size() ? list[index] : 0;
  };
  const size_t carried = state.size() - node.integer("num_scan_inputs", 0);
  std::vector<Tensor> sources;
  std::vector<bool> backward;
  for (size_t index = 0; carried + index < state.size(); ++index) {
    sources.push_back(move_axis(tensor_of(state[carried + index]), entry("scan_input_axes", index), 0));
    backward.push_back(entry("scan_input_directions", index) || entry("directions", index));
    if (sources[index].dim(0) != sources[0].dim(0)) throw InputError("the scanned inputs differ in length");
  }
  std::vector<Stack> stacks(body.outputs.size() - carried);
  state.resize(carried);
  for (int64_t at = 0, length = sources[0].dim(0); at < length; ++at) {
    execution.count_iteration();
    for (size_t index = 0; index < sources.size(); ++index) {
      state.push_back({item_of(sources[index], backward[index] ? length - 1 - at : at)});
    }
    state = execution.run_body(body, std::move(state), at);
    for (size_t index = 0; index < stacks.size(); ++index) stacks[index].push(state[carried + index]);
    state.resize(carried);
  }
  for (size_t index = 0; index < stacks.size(); ++index) {
    const Tensor joined =
        stacks[index].join(*body.outputs[carried + index]->value, entry("scan_output_directions", index));
    state.push_back({move_axis(joined, 0, entry("scan_output_axes", index))});
  }
  return state;
}

void run_scan(Execution& execution, const Step& step, Call& call) {
  if (!is_batched_scan(*step.node)) {
    std::vector<Datum> results = scan(execution, step, {call.inputs.begin(), call.inputs.end()});
    std::move(results.begin(), results.end(), call.outputs.begin());
    return;
  }
  std::vector<Stack> stacks(call.outputs.size());
  for (int64_t item = 0; item < tensor_of(call.inputs[1]).dim(0); ++item) {
    execution.count_iteration();
    std::vector<Datum> inputs;
    for (const Datum& input : call.inputs.subspan(1)) inputs.push_back({item_of(tensor_of(input), item)});
    const std::vector<Datum> results = scan(execution, step, std::move(inputs));
    for (size_t index = 0; index < stacks.size(); ++index) stacks[index].push(results[index]);
  }
  for (size_t index = 0; index < stacks.size(); ++index) {
    call.set(index, stacks[index].join(*step.bodies[0]->outputs[index]->value));
  }
}

constexpr ControlOperator kRows[] = {
    {"If", read_if, run_if}, {"Loop", read_loop, run_loop}, {"Scan", read_scan, run_scan}};

}  // namespace

const ControlOperator* find_control_operator(const Node& node) {
  const auto* row =
      std::find_if(std::begin(kRows), std::end(kRows), [&](const ControlOperator& each) { return node.is(each.name); });
  return row == std::end(kRows) ? nullptr : row;
}

void run_function_body(Execution& execution, const Step& step, Call& call) {
  std::vector<Datum> results = execution.run_body(*step.bodies[0], {call.inputs.begin(), call.inputs.end()}, 0);
  auto result = results.begin();
  for (size_t index = 0; index < call.outputs.size(); ++index) {
    if (step.outputs[index]) call.outputs[index] = std::move(*result++);
  }
}

}  // namespace mpconvert
