// The formats that are written in JSON: JSON Lines, and the header of a safetensors file.
#include <array>

#include "core/file_kind.h"
#include "core/string_tensor.h"
#include "data/json_text.h"
#include "data/stored_array.h"

namespace mpconvert {
namespace {

constexpr uint64_t kMaxSafetensorsHeader = 100'000'000;  // the format's own limit

constexpr std::array<std::pair<std::string_view, DType>, 13> kSafetensorsTypes{{
    {"F64", DType::fp64},
    {"F32", DType::fp32},
    {"F16", DType::fp16},
    {"BF16", DType::bf16},
    {"I64", DType::int64},
    {"I32", DType::int32},
    {"I16", DType::int16},
    {"I8", DType::int8},
    {"U64", DType::uint64},
    {"U32", DType::uint32},
    {"U16", DType::uint16},
    {"U8", DType::uint8},
    {"BOOL", DType::boolean},
}};

std::vector<int64_t> sizes_in(const Json& entry, const char* key) {
  const auto is_size = [](const Json& item) { return item.is_number_integer() && item.get<int64_t>() >= 0; };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size)) {
    throw InputError("the header has no valid ", quote(key), "; save the file again");
  }
  return list->get<std::vector<int64_t>>();
}

StoredArray safetensors_array(const ByteSourcePtr& bytes, uint64_t start, const Json& entry) {
  const Shape shape = sizes_in(entry, "shape"), range = sizes_in(entry, "data_offsets");
  const Json type = entry.value("dtype", Json());
  for (const auto& [name, dtype] : kSafetensorsTypes) {
    if (!type.is_string() || type.get_ref<const std::string&>() != name) continue;
    if (range.size() != 2 || static_cast<size_t>(range[1] - range[0]) != storage_bytes(dtype, element_count(shape))) {
      throw InputError("the byte range ", range, " does not fit ", dtype, shape, "; save the file again");
    }
    return dense_array(bytes, start + range[0], dtype, shape);
  }
  throw InputError("arrays of type ", excerpt(type), " can't be read; save them as F32");
}

void flatten(const Json& item, const Shape& shape, size_t axis, std::vector<const Json*>& numbers) {
  if (item.is_array() ? axis == shape.size() || static_cast<int64_t>(item.size()) != shape[axis]
                      : axis != shape.size()) {
    throw InputError("expected a rectangular array, found rows of different lengths; give each sample its own line");
  }
  if (item.is_array()) {
    for (const Json& part : item) flatten(part, shape, axis + 1, numbers);
  } else if (item.is_number() || item.is_boolean() || item.is_string()) {
    numbers.push_back(&item);
  } else {
    throw InputError("expected numbers, found ", excerpt(item));
  }
}

template <class T>
Tensor gather(const Shape& shape, const std::vector<const Json*>& numbers) {
  Tensor tensor(dtype_of<T>(), shape);
  T* out = tensor.mutable_data<T>();
  for (const Json* number : numbers) *out++ = number->is_boolean() ? number->get<bool>() : number->get<T>();
  return tensor;
}

StoredArray json_array(const Json& value) {
  Shape shape;
  for (const Json* item = &value; item->is_array(); item = &item->front()) {
    shape.push_back(static_cast<int64_t>(item->size()));
    if (item->empty()) break;
  }
  std::vector<const Json*> numbers;
  flatten(value, shape, 0, numbers);
  std::vector<std::string> strings;
  for (const Json* item : numbers) {
    if (item->is_string()) strings.push_back(item->get<std::string>());
  }
  if (!strings.empty() && strings.size() < numbers.size()) throw InputError("the array mixes numbers and text");
  if (!strings.empty()) return StoredArray::holding(string_tensor(shape, strings));
  const bool is_real = std::any_of(numbers.begin(), numbers.end(), [](const Json* number) {
    return number->is_number_float() || (number->is_number_unsigned() && number->get<int64_t>() < 0);
  });
  return StoredArray::holding(is_real ? gather<double>(shape, numbers) : gather<int64_t>(shape, numbers));
}

}  // namespace

std::vector<ArrayEntry> open_safetensors(const std::string& path) {
  const ByteSourcePtr bytes = open_bytes(path);
  uint64_t length = 0;
  if (bytes->size() > sizeof length) bytes->read(0, sizeof length, &length);
  if (length == 0 || length > kMaxSafetensorsHeader || bytes->text(sizeof length, 1) != "{") {
    throw InputError(wrong_format(path, "a safetensors file"));
  }
  const auto header = std::make_shared<const Json>(parse_json_text(bytes->text(sizeof length, length)));
  std::vector<ArrayEntry> entries;
  for (const auto& item : header->items()) {
    if (item.key() == "__metadata__") continue;
    entries.push_back({item.key(), [bytes, header, entry = &item.value(), start = sizeof length + length] {
                         return safetensors_array(bytes, start, *entry);
                       }});
  }
  return entries;
}

std::vector<ArrayEntry> parse_json_arrays(std::string_view line) {
  const auto record = std::make_shared<const Json>(parse_json_text(line));
  if (!record->is_object()) return {{"", [record] { return json_array(*record); }}};
  std::vector<ArrayEntry> entries;
  for (const auto& item : record->items()) {
    entries.push_back({item.key(), [record, value = &item.value()] { return json_array(*value); }});
  }
  return entries;
}

}  // namespace mpconvert
