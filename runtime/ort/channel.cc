#include "runtime/ort/channel.h"

#include "core/string_tensor.h"

namespace mpconvert {

void Channel::put(std::string_view text) {
  put(text.size());
  transfer_(const_cast<char*>(text.data()), text.size(), true);
}

void Channel::get(std::string& text) {
  text.resize(receive<size_t>());
  transfer_(text.data(), text.size(), false);
}

void Channel::put(const Tensor& tensor) {
  send(tensor.dtype(), tensor.shape());
  if (tensor.dtype() == DType::string) return put(to_strings(tensor));
  if (tensor.defined()) transfer_(const_cast<std::byte*>(tensor.bytes()), tensor.byte_size(), true);
}

void Channel::get(Tensor& tensor) {
  const auto dtype = receive<DType>();
  const auto shape = receive<Shape>();
  if (dtype == DType::string) {
    tensor = string_tensor(shape, receive<std::vector<std::string>>());
  } else if (dtype != DType::undefined) {
    tensor = Tensor(dtype, shape);
    transfer_(tensor.mutable_bytes(), tensor.byte_size(), false);
  }
}

void Channel::put(const Datum& datum) {
  send(datum.tensor, datum.sequence != nullptr);
  if (datum.sequence) put(*datum.sequence);
}

void Channel::get(Datum& datum) {
  get(datum.tensor);
  if (receive<bool>()) datum.sequence = std::make_shared<std::vector<Tensor>>(receive<std::vector<Tensor>>());
}

void Channel::put(const Feed& feed) {
  put(feed.size());
  for (const auto& [name, tensor] : feed) send(name, tensor);
}

void Channel::get(Feed& feed) {
  for (auto left = receive<size_t>(); left > 0; --left) get(feed[receive<std::string>()]);
}

}  // namespace mpconvert
