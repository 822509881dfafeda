#include "kernels/kernel.h"

#include <algorithm>

#include "graph/graph.h"

namespace mpconvert {

size_t Setup::input_count() const { return node_.inputs().size(); }
size_t Setup::output_count() const { return node_.outputs().size(); }
bool Setup::has_input(size_t index) const { return node_.input(index) != nullptr; }
bool Setup::has_output(size_t index) const { return node_.output(index) != nullptr; }
DType Setup::input_dtype(size_t index) const {
  return has_input(index) ? node_.input(index)->dtype() : DType::undefined;
}
bool Setup::has(std::string_view name) const { return node_.has(name); }
void Setup::ignore(std::string_view name) { read_.emplace_back(name); }

int64_t Setup::integer(std::string_view name, int64_t fallback) {
  ignore(name);
  return node_.integer(name, fallback);
}

int64_t Setup::integer(std::string_view name) {
  if (!has(name)) throw InputError("attribute ", name, " is required");
  return integer(name, 0);
}

float Setup::real(std::string_view name, float fallback) {
  ignore(name);
  return node_.real(name, fallback);
}

std::string Setup::text(std::string_view name, std::string_view fallback) {
  ignore(name);
  return node_.text(name, fallback);
}

size_t Setup::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string chosen = text(name, *choices.begin());
  const auto* found = std::find(choices.begin(), choices.end(), chosen);
  if (found == choices.end()) throw UnsupportedError(name, '=', quote(chosen));
  return found - choices.begin();
}

std::vector<int64_t> Setup::integers(std::string_view name, std::vector<int64_t> fallback) {
  ignore(name);
  return node_.integers(name, std::move(fallback));
}

std::vector<float> Setup::reals(std::string_view name, std::vector<float> fallback) {
  ignore(name);
  return node_.reals(name, std::move(fallback));
}

std::vector<std::string> Setup::texts(std::string_view name, std::vector<std::string> fallback) {
  ignore(name);
  return node_.texts(name, std::move(fallback));
}

Tensor Setup::tensor(std::string_view name) {
  ignore(name);
  const Weight* weight = node_.tensor(name);
  return weight ? weight->load() : Tensor();
}

std::vector<std::string> Setup::unread_attributes() const {
  std::vector<std::string> unread;
  for (const auto& [name, attribute] : node_.attributes) {
    if (std::find(read_.begin(), read_.end(), name) == read_.end()) unread.push_back(name);
  }
  return unread;
}

const Tensor& Call::input(size_t index) const {
  const Tensor* tensor = optional(index);
  if (!tensor) throw InputError("input ", index, " is missing, or is not a tensor");
  return *tensor;
}

const Tensor* Call::optional(size_t index) const {
  return index < inputs.size() && inputs[index].tensor.defined() ? &inputs[index].tensor : nullptr;
}

Tensor& Call::allocate(size_t index, DType dtype, Shape shape) {
  if (index >= outputs.size()) throw InputError("output ", index, " is missing");
  set(index, Tensor(dtype, std::move(shape)));
  return outputs[index].tensor;
}

void Call::set(size_t index, Tensor tensor) {
  if (index < outputs.size()) outputs[index] = {std::move(tensor)};
}

size_t normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) throw InputError("axis ", axis, " is out of range for rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace mpconvert
