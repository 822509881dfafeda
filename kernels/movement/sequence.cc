// Sequences of tensors, and optional values.
#include <algorithm>

#include "kernels/arguments.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

using Tensors = std::vector<Tensor>;

const Tensors& sequence_input(const Call& call) {
  if (call.inputs.empty() || !call.inputs[0].sequence) throw InputError("input 0 is missing, or is not a sequence");
  return *call.inputs[0].sequence;
}

void set_datum(Call& call, Datum datum) {
  if (!call.outputs.empty()) call.outputs[0] = std::move(datum);
}

void set_sequence(Call& call, Tensors tensors) {
  set_datum(call, {.sequence = std::make_shared<const Tensors>(std::move(tensors))});
}

Kernel sequence_construct(Setup& setup) {
  setup.ignore("dtype");
  return [](Call& call) {
    Tensors tensors;
    for (size_t i = 0; i < call.inputs.size(); ++i) tensors.push_back(call.input(i));
    set_sequence(call, std::move(tensors));
  };
}

Kernel sequence_at(Setup&) {
  return [](Call& call) {
    const Tensors& tensors = sequence_input(call);
    call.set(0, tensors[checked_index(to_integer(call.input(1)), std::ssize(tensors))]);
  };
}

Kernel sequence_insert(Setup&) {
  return [](Call& call) {
    Tensors tensors = sequence_input(call);
    const int64_t length = std::ssize(tensors), position = integer_input(call, 2, length);
    if (length) require_same_dtype(tensors[0], call.input(1));
    tensors.insert(tensors.begin() + (position == length ? length : checked_index(position, length)), call.input(1));
    set_sequence(call, std::move(tensors));
  };
}

Kernel sequence_erase(Setup&) {
  return [](Call& call) {
    Tensors tensors = sequence_input(call);
    tensors.erase(tensors.begin() + checked_index(integer_input(call, 1, -1), std::ssize(tensors)));
    set_sequence(call, std::move(tensors));
  };
}

Kernel sequence_length(Setup&) {
  return [](Call& call) { call.set(0, Tensor::scalar<int64_t>(std::ssize(sequence_input(call)))); };
}

Kernel concat_from_sequence(Setup& setup) {
  return [axis = setup.integer("axis"), stacks = setup.integer("new_axis", 0) != 0](Call& call) {
    Tensors tensors = sequence_input(call);
    std::vector<const Tensor*> parts;
    for (Tensor& tensor : tensors) {
      parts.push_back(&tensor);
      if (!stacks) continue;
      Shape shape = tensor.shape();
      shape.insert(shape.begin() + normalize_axis(axis, tensor.rank() + 1), 1);
      tensor = tensor.reshaped(std::move(shape));
    }
    call.set(0, concatenate(parts, axis));
  };
}

Kernel split_to_sequence(Setup& setup) {
  return [signed_axis = setup.integer("axis", 0), keeps_axis = setup.integer("keepdims", 1) != 0](Call& call) {
    const Tensor &x = call.input(0), *split = call.optional(1);
    const size_t axis = normalize_axis(signed_axis, x.rank());
    const int64_t length = x.shape()[axis];
    std::vector<int64_t> sizes;
    if (split && split->rank() > 0) {
      sizes = to_integers(*split);
    } else {
      const int64_t size = integer_input(call, 1, 1);
      if (size < 1) throw InputError("split must be positive, but is ", size);
      for (int64_t rest = length; rest > 0; rest -= size) sizes.push_back(std::min(size, rest));
    }
    Shape squeezed = x.shape();
    squeezed.erase(squeezed.begin() + axis);
    Tensors parts;
    int64_t start = 0;
    for (const int64_t size : sizes) {
      const Tensor part = narrow(x, axis, start, size);
      parts.push_back(split || keeps_axis ? part : part.reshaped(squeezed));
      start += size;
    }
    if (start != length) throw InputError("sizes ", sizes, " don't add up to ", length);
    set_sequence(call, std::move(parts));
  };
}

bool has_element(const Call& call) { return !call.inputs.empty() && !call.inputs[0].empty(); }

Kernel optional(Setup& setup) {
  setup.ignore("type");
  return [](Call& call) { set_datum(call, has_element(call) ? call.inputs[0] : Datum()); };
}

Kernel optional_has_element(Setup&) {
  return [](Call& call) { call.set(0, Tensor::scalar(has_element(call))); };
}

Kernel optional_get_element(Setup&) {
  return [](Call& call) {
    if (!has_element(call)) throw InputError("the optional value is empty");
    set_datum(call, call.inputs[0]);
  };
}

constexpr Operator kSequenceRows[] = {
    {"ConcatFromSequence", concat_from_sequence, kAnyType},
    {"Optional", optional, kAnyType},
    {"OptionalGetElement", optional_get_element, kAnyType},
    {"OptionalHasElement", optional_has_element, kAnyType},
    {"SequenceAt", sequence_at, kAnyType},
    {"SequenceConstruct", sequence_construct, kAnyType},
    {"SequenceEmpty", sequence_construct, kAnyType},
    {"SequenceErase", sequence_erase, kAnyType},
    {"SequenceInsert", sequence_insert, kAnyType},
    {"SequenceLength", sequence_length, kAnyType},
    {"SplitToSequence", split_to_sequence, kAnyType},
};

}  // namespace

OperatorRows sequence_operators() { return kSequenceRows; }

}  // namespace mpconvert
