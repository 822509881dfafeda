#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "core/function_ref.h"
#include "core/tensor.h"

namespace mpconvert {

class MappedFile;

// A constant tensor that is in memory only while it is used: a view into a file, or a recipe. Cheap to copy.
class Weight {
 public:
  Weight(Tensor tensor);
  static Weight mapped(DType dtype, Shape shape, std::shared_ptr<const MappedFile> file, size_t offset);
  // `produce` runs on every load(), from any thread. Pass an `id` made by mix() from the ids and settings that
  // determine the result, and caches recognize the same recipe in another graph; 0 takes a fresh one.
  static Weight deferred(DType dtype, Shape shape, std::function<Tensor()> produce, uint64_t id = 0);

  DType dtype() const;
  const Shape& shape() const;
  int64_t size() const;
  size_t byte_size() const;
  // Equal ids mean equal contents.
  uint64_t id() const;

  // File pages are released when the last copy of the result is gone.
  Tensor load() const;
  // `count` elements from `offset`, flat. For mapped and converted weights, nothing else is touched.
  Tensor load_part(int64_t offset, int64_t count) const;
  // Whether load_part() costs less than load().
  bool loads_in_parts() const;
  // Visits all elements in order, as flat parts that fit in the CPU's cache.
  void stream(FunctionRef<void(const Tensor&)> visit) const;

  // Each element times `scale`, as `dtype`. Deferred, and computed part by part when streamed.
  Weight converted(DType dtype, float scale = 1) const;

 private:
  struct Source;
  explicit Weight(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  std::shared_ptr<const Source> source_;
};

}  // namespace mpconvert
