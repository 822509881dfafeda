#include "data/npz_writer.h"

#include <simdutf.h>
#include <zip.h>

#include <array>
#include <deque>

#include "core/atomic_file.h"
#include "core/cast.h"
#include "core/mapped_file.h"
#include "core/string_tensor.h"
#include "data/stored_array.h"

namespace mpconvert {
namespace {

// A row of UTF-32 for each string, padded with zeros.
Tensor as_code_points(const Tensor& tensor) {
  const std::vector<std::string> strings = to_strings(tensor);
  size_t width = 1;
  for (const std::string& text : strings) width = std::max(width, text.size());
  Tensor codes = Tensor::zeros(DType::uint32, {tensor.size(), static_cast<int64_t>(width)});
  for (size_t i = 0; i < strings.size(); ++i) {
    auto* row = reinterpret_cast<char32_t*>(codes.mutable_data<uint32_t>() + i * width);
    if (simdutf::convert_utf8_to_utf32(strings[i].data(), strings[i].size(), row) == 0 && !strings[i].empty()) {
      throw InputError("the string ", quote(strings[i]), " is not UTF-8");
    }
  }
  return codes;
}

Tensor widened(const Tensor& tensor) {
  if (tensor.dtype() == DType::string) return as_code_points(tensor);
  if (!numpy_code(tensor.dtype()).empty()) return tensor;
  const NumberKind kind = info(tensor.dtype()).kind;
  return cast(tensor, kind == NumberKind::signed_integer     ? DType::int8
                      : kind == NumberKind::unsigned_integer ? DType::uint8
                                                             : DType::fp32);
}

std::string npy_header(std::string_view code, const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += cat(size, ", ");
  std::string text = cat("{'descr': '<", code, "', 'fortran_order': False, 'shape': (", sizes, "), }");
  // The elements start at a multiple of 64 bytes.
  text.append(63 - (text.size() + 10) % 64, ' ') += '\n';
  return cat("\x93NUMPY\1", '\0', static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8), text);
}

constexpr std::string_view kComment = "written by mpconvert run";

}  // namespace

void write_npz(const std::string& path, const Feed& arrays) {
  const auto require = [&path](bool succeeded) {
    if (!succeeded) throw SystemError("can't build the archive ", quote(path));
  };
  // libzip builds the archive in memory, so that AtomicFile alone touches the disk.
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> buffer(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  require(buffer != nullptr);
  std::deque<std::pair<std::string, Tensor>> contents;
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(zip_open_from_source(buffer.get(), ZIP_TRUNCATE, nullptr),
                                                         zip_discard);
  require(archive != nullptr);
  zip_source_keep(buffer.get());
  zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1);
  for (const auto& [name, array] : arrays) {
    auto& [header, tensor] = contents.emplace_back("", widened(array));
    header = npy_header(array.dtype() == DType::string ? cat('U', tensor.dim(1)) : cat(numpy_code(tensor.dtype())),
                        array.shape());
    const std::array<zip_buffer_fragment_t, 2> parts{
        {{reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
         {reinterpret_cast<zip_uint8_t*>(tensor.mutable_bytes()), tensor.byte_size()}}};
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), parts.data(), parts.size(), 0);
    const zip_int64_t index = zip_file_add(archive.get(), (name + ".npy").c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    constexpr zip_uint16_t kFirstDosDate = 1 << 5 | 1;
    require(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0 &&
            zip_file_set_dostime(archive.get(), index, 0, kFirstDosDate, 0) == 0);
  }
  require(zip_set_archive_comment(archive.get(), kComment.data(), kComment.size()) == 0);
  require(zip_close(archive.get()) == 0);
  static_cast<void>(archive.release());

  AtomicFile file(path);
  require(zip_source_open(buffer.get()) == 0);
  std::string chunk(1 << 20, '\0');
  while (const zip_int64_t length = zip_source_read(buffer.get(), chunk.data(), chunk.size())) {
    require(length > 0);
    file.write(std::string_view(chunk).substr(0, length));
  }
  file.commit();
}

bool is_our_npz(const std::string& path) { return MappedFile::peek(path)->bytes().ends_with(kComment); }

}  // namespace mpconvert
