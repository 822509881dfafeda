// Reading a TensorProto, in each of the ways that it can hold its elements.
#include <cstdlib>

#include "core/error.h"
#include "core/string_tensor.h"
#include "graph/proto.h"

namespace mpconvert {
namespace {

// Typed fields hold each element, or each byte of packed ones, in a wider integer.
template <class Field>
Tensor from_wide_integers(DType dtype, const Shape& shape, const Field& field) {
  const size_t width = std::max(info(dtype).bits / 8, 1);
  std::string bytes(field.size() * width, '\0');
  for (int i = 0; i < field.size(); ++i) std::memcpy(&bytes[i * width], &field[i], width);
  return Tensor::copy_of(dtype, shape, bytes.data(), bytes.size());
}

template <class Field>
Tensor from_field(DType dtype, const Shape& shape, const Field& field) {
  return Tensor::copy_of(dtype, shape, field.data(), field.size() * sizeof(*field.data()));
}

Tensor read_inline(const onnx::TensorProto& tensor, DType dtype, const Shape& shape) {
  if (!tensor.raw_data().empty()) return from_field(dtype, shape, tensor.raw_data());
  switch (dtype) {
    case DType::fp32:
    case DType::complex64:
      return from_field(dtype, shape, tensor.float_data());
    case DType::fp64:
    case DType::complex128:
      return from_field(dtype, shape, tensor.double_data());
    case DType::int64:
      return from_field(dtype, shape, tensor.int64_data());
    case DType::uint32:
    case DType::uint64:
      return from_wide_integers(dtype, shape, tensor.uint64_data());
    default:
      return from_wide_integers(dtype, shape, tensor.int32_data());
  }
}

}  // namespace

std::string external_entry(const onnx::TensorProto& tensor, std::string_view key) {
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == key) return entry.value();
  }
  return {};
}

void set_external_entry(onnx::TensorProto& tensor, const std::string& key, const std::string& value) {
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& entry = *tensor.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

ExternalReader placeholder_reader(const WeightTable& table) {
  return [&table](const onnx::TensorProto& tensor, DType, const Shape&) {
    const std::string location = external_entry(tensor, "location");
    const size_t index = location.starts_with('#') ? std::strtoull(&location[1], nullptr, 10) : table.size();
    if (index >= table.size()) throw InputError("its data is in another file, ", quote(location));
    return table[index];
  };
}

Weight read_weight(const onnx::TensorProto& tensor, const ExternalReader& external) {
  try {
    if (tensor.data_type() <= 0 || tensor.data_type() >= kDTypeCount) {
      throw InputError("element type ", tensor.data_type(), " is not one that this release knows");
    }
    const auto dtype = static_cast<DType>(tensor.data_type());
    const Shape shape(tensor.dims().begin(), tensor.dims().end());
    if (dtype == DType::string) {
      return string_tensor(shape, std::vector(tensor.string_data().begin(), tensor.string_data().end()));
    }
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) return external(tensor, dtype, shape);
    return read_inline(tensor, dtype, shape);
  } catch (const InputError& error) {
    throw InputError("tensor ", quote(tensor.name()), ": ", error.what());
  }
}

}  // namespace mpconvert
