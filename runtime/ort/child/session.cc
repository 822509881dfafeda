#include "runtime/ort/child/session.h"

#include "core/error.h"
#include "core/string_tensor.h"

namespace mpconvert {
namespace {

std::vector<const char*> c_strings(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers;
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return pointers;
}

// Shares the elements, unless they are strings.
Tensor to_tensor(const OrtLibrary& library, const std::shared_ptr<OrtValue>& value) {
  const OrtApi& api = library.api();
  OrtTensorTypeAndShapeInfo* info = nullptr;
  library.check(api.GetTensorTypeAndShape(value.get(), &info));
  const Owned<OrtTensorTypeAndShapeInfo> owned(info, api.ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType type{};
  size_t rank = 0;
  library.check(api.GetTensorElementType(info, &type));
  library.check(api.GetDimensionsCount(info, &rank));
  Shape shape(rank);
  library.check(api.GetDimensions(info, shape.data(), rank));
  if (static_cast<DType>(type) != DType::string) {
    void* data = nullptr;
    library.check(api.GetTensorMutableData(value.get(), &data));
    return Tensor::view(static_cast<DType>(type), shape, std::shared_ptr<const void>(value, data));
  }
  std::vector<std::string> strings(element_count(shape));
  for (size_t index = 0, length = 0; index < strings.size(); ++index) {
    library.check(api.GetStringTensorElementLength(value.get(), index, &length));
    strings[index].resize(length);
    library.check(api.GetStringTensorElement(value.get(), length, index, strings[index].data()));
  }
  return string_tensor(shape, strings);
}

}  // namespace

LoadedModel::LoadedModel(const OrtLibrary& library, const std::string& path, bool optimize,
                         const std::string& trace_prefix)
    : library_(library), api_(library.api()), session_(nullptr, api_.ReleaseSession) {
  const Owned<OrtSessionOptions> options = library.session_options();
  if (!optimize) library.check(api_.SetSessionGraphOptimizationLevel(options.get(), ORT_DISABLE_ALL));
  if (!trace_prefix.empty()) library.check(api_.EnableProfiling(options.get(), trace_prefix.c_str()));
  OrtSession* session = nullptr;
  library.check(api_.CreateSession(library.environment(), path.c_str(), options.get(), &session));
  session_.reset(session);
  library.check(api_.GetAllocatorWithDefaultOptions(&allocator_));
  const auto list = [&](auto get_count, auto get_name) {
    size_t count = 0;
    library.check(get_count(session, &count));
    std::vector<std::string> names;
    for (char* name = nullptr; names.size() < count; names.push_back(take_text(name))) {
      library.check(get_name(session, names.size(), allocator_, &name));
    }
    return names;
  };
  outputs_ = list(api_.SessionGetOutputCount, api_.SessionGetOutputName);
  for (const auto& names :
       {list(api_.SessionGetInputCount, api_.SessionGetInputName),
        list(api_.SessionGetOverridableInitializerCount, api_.SessionGetOverridableInitializerName)}) {
    inputs_.insert(names.begin(), names.end());
  }
}

std::string LoadedModel::take_text(char* text) const {
  std::string copy = text;
  library_.check(api_.AllocatorFree(allocator_, text));
  return copy;
}

LoadedModel::Inputs LoadedModel::bind(Feed feed) const {
  Inputs inputs{std::move(feed)};
  const OrtMemoryInfo* memory = nullptr;
  library_.check(api_.AllocatorGetInfo(allocator_, &memory));
  for (auto& [name, tensor] : inputs.feed) {
    if (!inputs_.contains(name)) continue;
    const Shape& shape = tensor.shape();
    const auto type = static_cast<ONNXTensorElementDataType>(tensor.dtype());
    OrtValue*& value = inputs.values.emplace_back();
    if (tensor.dtype() == DType::string) {
      library_.check(api_.CreateTensorAsOrtValue(allocator_, shape.data(), shape.size(), type, &value));
      library_.check(api_.FillStringTensor(value, c_strings(to_strings(tensor)).data(), tensor.size()));
    } else {
      library_.check(api_.CreateTensorWithDataAsOrtValue(memory, tensor.mutable_bytes(), tensor.byte_size(),
                                                         shape.data(), shape.size(), type, &value));
    }
    inputs.owned.emplace_back(value, api_.ReleaseValue);
    inputs.names.push_back(name.c_str());
  }
  return inputs;
}

std::vector<Owned<OrtValue>> LoadedModel::run(const Inputs& inputs) const {
  std::vector<OrtValue*> results(outputs_.size());
  library_.check(api_.Run(session_.get(), nullptr, inputs.names.data(), inputs.values.data(), inputs.values.size(),
                          c_strings(outputs_).data(), results.size(), results.data()));
  std::vector<Owned<OrtValue>> owned;
  for (OrtValue* result : results) owned.emplace_back(result, api_.ReleaseValue);
  return owned;
}

Datum LoadedModel::to_datum(Owned<OrtValue> value) const {
  int has_value = 0;
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  if (value) library_.check(api_.HasValue(value.get(), &has_value));
  if (has_value) library_.check(api_.GetValueType(value.get(), &kind));
  if (kind == ONNX_TYPE_TENSOR) return {to_tensor(library_, std::move(value))};
  if (kind != ONNX_TYPE_SEQUENCE) return {};
  size_t count = 0;
  library_.check(api_.GetValueCount(value.get(), &count));
  auto tensors = std::make_shared<std::vector<Tensor>>();
  for (OrtValue* item = nullptr; tensors->size() < count;) {
    library_.check(api_.GetValue(value.get(), static_cast<int>(tensors->size()), allocator_, &item));
    if (!tensors->emplace_back(to_datum({item, api_.ReleaseValue}).tensor).defined()) return {};
  }
  return {.sequence = tensors};
}

std::string LoadedModel::end_profile() const {
  char* path = nullptr;
  library_.check(api_.SessionEndProfiling(session_.get(), allocator_, &path));
  return take_text(path);
}

}  // namespace mpconvert
