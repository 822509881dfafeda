#include "core/string_tensor.h"

#include <mutex>
#include <unordered_map>

#include "core/error.h"
#include "core/random.h"

namespace mpconvert {
namespace {

struct StringTable {
  std::mutex mutex;
  std::unordered_map<uint64_t, std::string> by_key = {{0, ""}};
};

StringTable& string_table() {
  static StringTable table;
  return table;
}

}  // namespace

Tensor string_tensor(Shape shape, std::span<const std::string> strings) {
  StringTable& table = string_table();
  const std::lock_guard lock(table.mutex);
  std::vector<uint64_t> keys;
  for (const std::string& text : strings) {
    uint64_t key = text.empty() ? 0 : seed_of(0, text);
    while (table.by_key.try_emplace(key, text).first->second != text) ++key;  // linear probing
    keys.push_back(key);
  }
  return Tensor::copy_of(DType::string, std::move(shape), keys.data(), keys.size() * sizeof(uint64_t));
}

std::vector<std::string> to_strings(const Tensor& tensor) {
  if (tensor.dtype() != DType::string) throw InputError("expected strings, found ", tensor);
  StringTable& table = string_table();
  const std::lock_guard lock(table.mutex);
  std::vector<std::string> strings;
  for (const uint64_t key : std::span(reinterpret_cast<const uint64_t*>(tensor.bytes()), tensor.size())) {
    const auto found = table.by_key.find(key);
    if (found == table.by_key.end()) throw InputError(tensor, " holds an element that is no string");
    strings.push_back(found->second);
  }
  return strings;
}

}  // namespace mpconvert
