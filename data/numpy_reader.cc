// NumPy's .npy and .npz formats.
#include <simdutf.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <mutex>

#include "core/file_kind.h"
#include "core/string_tensor.h"
#include "data/stored_array.h"

namespace mpconvert {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint32_t kMaxHeaderBytes = 1 << 20;
constexpr size_t kMaxRank = 64;

constexpr std::array<std::pair<DType, std::string_view>, 12> kCodes{{
    {DType::fp16, "f2"},
    {DType::fp32, "f4"},
    {DType::fp64, "f8"},
    {DType::int8, "i1"},
    {DType::int16, "i2"},
    {DType::int32, "i4"},
    {DType::int64, "i8"},
    {DType::uint8, "u1"},
    {DType::uint16, "u2"},
    {DType::uint32, "u4"},
    {DType::uint64, "u8"},
    {DType::boolean, "b1"},
}};

[[noreturn]] void throw_bad_header() { throw InputError("its NumPy header is damaged; save it again"); }

// What follows 'key': in the header, which is a Python dictionary.
std::string_view field(std::string_view header, std::string_view key) {
  size_t at = std::min(header.find(cat('\'', key, '\'')), header.find(cat('"', key, '"')));
  if (at != std::string_view::npos) at = header.find_first_not_of(": ", at + key.size() + 2);
  if (at == std::string_view::npos) throw_bad_header();
  return header.substr(at);
}

Shape parse_shape(std::string_view text) {
  const size_t close = text.find(')');
  if (text[0] != '(' || close == std::string_view::npos) throw_bad_header();
  Shape shape;
  // Python 2 wrote long integers as 3L.
  for (size_t at = 1; (at = text.find_first_not_of(" ,L", at)) < close;) {
    const auto [end, fault] = std::from_chars(text.data() + at, text.data() + close, shape.emplace_back());
    if (fault != std::errc() || shape.size() > kMaxRank) throw_bad_header();
    at = end - text.data();
  }
  return shape;
}

DType parse_type(std::string_view text) {
  if (text[0] == '[') throw InputError("expected an array of numbers, found a structured array");
  const std::string_view type = text.substr(1, text.find(text[0], 1) - 1);
  const std::string_view code = type.substr(std::min(type.find_first_not_of("<>|="), type.size()));
  for (const auto& [dtype, known] : kCodes) {
    if (code == known) return dtype;
  }
  if (code.starts_with('O')) {
    throw InputError(
        "expected an array of numbers, found pickled Python objects, which are never loaded; save plain arrays with "
        "numpy.savez(file, **inputs), in a file per sample if their lengths differ");
  }
  throw InputError("expected an array of numbers, found NumPy type ", quote(type.substr(0, 20)));
}

// The types '<U12' and '|S12': twelve characters of UTF-32 or twelve bytes, padded with zeros.
std::optional<StoredArray> open_strings(const ByteSourcePtr& bytes, uint64_t start, std::string_view type,
                                        Shape shape) {
  const bool is_unicode = type.substr(1).starts_with("<U");
  if (!is_unicode && !type.substr(1).starts_with("|S")) return {};
  int32_t width = 0;
  if (std::from_chars(type.data() + 3, type.data() + type.size(), width).ec != std::errc() || width < 1) {
    throw_bad_header();
  }
  Shape with_width = shape;
  with_width.push_back(width);
  const StoredArray units = dense_array(bytes, start, is_unicode ? DType::uint32 : DType::uint8, with_width);
  const auto read = [units, width, is_unicode](int64_t offset, int64_t count) {
    std::vector<std::string> strings;
    for (int64_t i = offset; i < offset + count; ++i) {
      const Tensor stored = units.read(i * width, width);
      std::string& text = strings.emplace_back(reinterpret_cast<const char*>(stored.bytes()), stored.byte_size());
      const auto* codes = reinterpret_cast<const char32_t*>(stored.bytes());
      if (is_unicode) text.resize(simdutf::convert_utf32_to_utf8(codes, width, text.data()));
      if (text.empty()) throw InputError("it holds a string that is not valid Unicode");
      text.erase(text.find_last_not_of('\0') + 1);
    }
    return string_tensor({count}, strings);
  };
  return StoredArray{DType::string, std::move(shape), read};
}

// Fortran order scatters each sample over the whole file. A window of samples is gathered in one pass and kept.
class FortranArray {
 public:
  explicit FortranArray(StoredArray stored)
      : stored_(std::move(stored)),
        rows_(stored_.shape[0]),
        row_size_(element_count(std::span(stored_.shape).subspan(1))) {}

  Tensor read(int64_t offset, int64_t count) {
    if (count == 0) return {stored_.dtype, {0}};
    const std::lock_guard lock(mutex_);
    if (offset < start_ || offset + count > start_ + window_.size()) {
      constexpr int64_t kWindowElements = 1 << 22;
      const int64_t first = offset / row_size_;
      const int64_t needed = (offset + count - 1) / row_size_ + 1 - first;
      gather(first, std::min(std::max(needed, kWindowElements / row_size_), rows_ - first));
    }
    return window_.part(offset - start_, {count}).clone();
  }

 private:
  void gather(int64_t first, int64_t rows) {
    const size_t width = storage_bytes(stored_.dtype, 1);
    if (rows * row_size_ * width > kMaxSampleBytes) {
      throw InputError("a sample exceeds the limit of ", byte_count(kMaxSampleBytes));
    }
    const Shape row_shape(stored_.shape.begin() + 1, stored_.shape.end()), strides = strides_of(row_shape);
    window_ = {};
    Tensor window(stored_.dtype, {rows * row_size_});
    // A column is one element of every sample; columns follow each other in the file.
    const int64_t step = std::max<int64_t>(1, (1 << 18) / rows_);
    for (int64_t begin = 0; begin < row_size_; begin += step) {
      const int64_t columns = std::min(step, row_size_ - begin);
      const Tensor block = stored_.read(begin * rows_ + first, (columns - 1) * rows_ + rows);
      for (int64_t column = 0; column < columns; ++column) {
        int64_t target = 0, rest = begin + column;
        for (size_t axis = 0; axis < row_shape.size(); rest /= row_shape[axis++]) {
          target += rest % row_shape[axis] * strides[axis];
        }
        for (int64_t row = 0; row < rows; ++row) {
          std::memcpy(window.mutable_bytes() + (row * row_size_ + target) * width,
                      block.bytes() + (column * rows_ + row) * width, width);
        }
      }
    }
    window_ = std::move(window);
    start_ = first * row_size_;
  }

  StoredArray stored_;
  int64_t rows_, row_size_, start_ = 0;
  Tensor window_;
  std::mutex mutex_;
};

}  // namespace

std::string_view numpy_code(DType dtype) {
  for (const auto& [known, code] : kCodes) {
    if (dtype == known) return code;
  }
  return {};
}

StoredArray open_npy(const ByteSourcePtr& bytes) {
  const std::string start = bytes->text(0, 8);
  if (!start.starts_with(kMagic)) throw InputError("it is not a NumPy array; save it with numpy.save");
  const size_t length_bytes = start[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  bytes->read(8, length_bytes, &length);
  if (length > kMaxHeaderBytes) throw_bad_header();
  const std::string header = bytes->text(8 + length_bytes, length);
  const std::string_view type = field(header, "descr");
  const Shape shape = parse_shape(field(header, "shape"));
  const uint64_t first = 8 + length_bytes + length;
  const std::optional<StoredArray> strings = open_strings(bytes, first, type, shape);
  StoredArray array =
      strings ? *strings : dense_array(bytes, first, parse_type(type), shape, type.substr(1).starts_with('>'));
  if (array.shape.size() > 1 && field(header, "fortran_order").starts_with("True")) {
    array.read = [fortran = std::make_shared<FortranArray>(array)](int64_t offset, int64_t count) {
      return fortran->read(offset, count);
    };
  }
  return array;
}

std::vector<ArrayEntry> open_numpy(const std::string& path) {
  const ByteSourcePtr bytes = open_bytes(path);
  const std::string start = bytes->text(0, std::min<uint64_t>(bytes->size(), kMagic.size()));
  if (start == kMagic) return {{"", [bytes] { return open_npy(bytes); }}};
  if (!start.starts_with("PK")) throw InputError(wrong_format(path, "a NumPy file"));
  const ZipArchive archive(path);
  const std::vector<std::string> names = archive.names();
  std::vector<ArrayEntry> entries;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!names[i].ends_with(".npy") || names[i].starts_with("__MACOSX/")) continue;
    entries.push_back({names[i].substr(0, names[i].size() - 4), [archive, i] { return open_npy(archive.open(i)); }});
  }
  if (entries.empty()) throw InputError("the archive holds no arrays; save them with numpy.savez");
  return entries;
}

}  // namespace mpconvert
