#include "graph/weight.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "core/cast.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/mapped_file.h"

namespace mpconvert {
namespace {

uint64_t fresh_id() {
  static std::atomic<uint64_t> next = 1;
  return next++;
}

Tensor read_mapped(const std::shared_ptr<const MappedFile>& file, size_t offset, DType dtype, int64_t count) {
  const size_t bytes = storage_bytes(dtype, count);
  const char* start = file->bytes().data() + offset;
  // Releasing a few pages costs more than it saves.
  const auto release = [file, offset, bytes](const void*) {
    if (bytes >= 1 << 16) file->release(offset, bytes);
  };
  const std::shared_ptr<const void> pages(start, release);
  // Protobuf does not align inline weights.
  const size_t alignment = std::clamp(info(dtype).bits / 8, 1, 8);
  if (reinterpret_cast<uintptr_t>(start) % alignment == 0) return Tensor::view(dtype, {count}, pages);
  return Tensor::copy_of(dtype, {count}, start, bytes);
}

Tensor scale_and_cast(const Tensor& tensor, float scale, DType dtype) {
  if (scale == 1) return cast(tensor, dtype);
  Tensor scaled = cast(tensor, DType::fp32).clone();
  for (float& element : scaled.mutable_values<float>()) element *= scale;
  return cast(scaled, dtype);
}

}  // namespace

struct Weight::Source {
  DType dtype;
  Shape shape;
  uint64_t id;
  std::function<Tensor(int64_t, int64_t)> read_part;
  bool reads_all = false;  // reading a part costs as much as reading the whole
  int64_t size = element_count(shape);
};

Weight::Weight(Tensor tensor)
    : source_(new Source{tensor.dtype(), tensor.shape(), fresh_id(),
                         [tensor](int64_t offset, int64_t count) { return tensor.part(offset, {count}); }}) {}

Weight Weight::mapped(DType dtype, Shape shape, std::shared_ptr<const MappedFile> file, size_t offset) {
  const auto read = [dtype, file = std::move(file), offset](int64_t first, int64_t count) {
    return read_mapped(file, offset + storage_bytes(dtype, first), dtype, count);
  };
  return Weight(std::make_shared<Source>(Source{dtype, std::move(shape), fresh_id(), read}));
}

Weight Weight::deferred(DType dtype, Shape shape, std::function<Tensor()> produce, uint64_t id) {
  const auto read = [dtype, size = element_count(shape), produce = std::move(produce)](int64_t offset, int64_t count) {
    const Tensor whole = produce();
    if (whole.dtype() != dtype || whole.size() != size) throw InternalError("a deferred weight came out as ", whole);
    return whole.part(offset, {count});
  };
  return Weight(std::make_shared<Source>(Source{dtype, std::move(shape), id ? id : fresh_id(), read, true}));
}

DType Weight::dtype() const { return source_->dtype; }
const Shape& Weight::shape() const { return source_->shape; }
int64_t Weight::size() const { return source_->size; }
size_t Weight::byte_size() const { return storage_bytes(dtype(), size()); }
uint64_t Weight::id() const { return source_->id; }
bool Weight::loads_in_parts() const { return !source_->reads_all; }

Tensor Weight::load() const { return load_part(0, size()).reshaped(shape()); }

Tensor Weight::load_part(int64_t offset, int64_t count) const {
  if (offset < 0 || count < 0 || offset + count > size()) {
    throw InputError("elements ", offset, " to ", offset + count, " are outside a weight of shape ", shape());
  }
  return source_->read_part(offset, count);
}

void Weight::stream(FunctionRef<void(const Tensor&)> visit) const {
  constexpr int64_t kPart = 1 << 18;
  const Tensor whole = source_->reads_all ? load() : Tensor();
  for (int64_t offset = 0; offset < size(); offset += kPart) {
    const int64_t count = std::min(kPart, size() - offset);
    visit(whole.defined() ? whole.part(offset, {count}) : load_part(offset, count));
  }
}

Weight Weight::converted(DType dtype, float scale) const {
  if (dtype == this->dtype() && scale == 1) return *this;
  const auto read = [original = *this, dtype, scale](int64_t offset, int64_t count) {
    return scale_and_cast(original.load_part(offset, count), scale, dtype);
  };
  const uint64_t id = mix(mix(this->id(), static_cast<uint64_t>(dtype)), std::bit_cast<uint32_t>(scale));
  return Weight(std::make_shared<Source>(Source{dtype, shape(), id, read, source_->reads_all}));
}

}  // namespace mpconvert
