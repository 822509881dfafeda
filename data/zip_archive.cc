#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "core/error.h"
#include "data/byte_source.h"

namespace mpconvert {

struct ZipArchive::Handle {
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive{nullptr, zip_discard};
  uint64_t file_size = 0;
  std::mutex mutex;  // libzip's handles serve one thread at a time
};

namespace {

constexpr size_t kChunk = 1 << 16;
// Deflate can't shrink data further, so a larger claim is false.
constexpr uint64_t kMaxDeflateRatio = 1032;

[[noreturn]] void throw_damaged(std::string_view cause) {
  throw InputError("the archive is damaged (", cause, "); save or copy it again");
}

// A position in a deflate stream, from which decompression can go on.
class Inflater {
 public:
  Inflater() {
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater& other) {
    if (inflateCopy(&stream, const_cast<z_stream*>(&other.stream)) != Z_OK) throw std::bad_alloc();
  }
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream); }

  z_stream stream{};
};

// libzip finds the entry and hands out its raw bytes. Inflating is done here, because libzip can only go back in a
// compressed entry by starting again, which would make reading a large stack out of order quadratic.
class ZipEntry : public ByteSource {
 public:
  ZipEntry(std::shared_ptr<ZipArchive::Handle> handle, size_t index) : handle_(std::move(handle)) {
    const std::lock_guard lock(handle_->mutex);
    zip_t* archive = handle_->archive.get();
    if (zip_stat_index(archive, index, 0, &status_) != 0) throw_damaged(zip_strerror(archive));
    if (status_.encryption_method != ZIP_EM_NONE || (!is_stored() && status_.comp_method != ZIP_CM_DEFLATE)) {
      throw InputError("it is encrypted, or not compressed as NumPy does; save it with numpy.savez");
    }
    if (status_.comp_size > handle_->file_size ||
        status_.size > status_.comp_size * (is_stored() ? 1 : kMaxDeflateRatio)) {
      throw_damaged("an entry claims more bytes than the file can hold");
    }
    file_ = zip_fopen_index(archive, index, ZIP_FL_COMPRESSED);
    if (!file_) throw_damaged(zip_strerror(archive));
  }
  ~ZipEntry() override {
    const std::lock_guard lock(handle_->mutex);
    zip_fclose(file_);
  }
  uint64_t size() const override { return status_.size; }

 private:
  bool is_stored() const { return status_.comp_method == ZIP_CM_STORE; }

  void read_checked(uint64_t offset, size_t length, void* out) const override {
    const std::lock_guard lock(handle_->mutex);
    auto* bytes = static_cast<Bytef*>(out);
    if (is_stored()) {
      read_raw(offset, length, bytes);
      return check_sum(offset, length, bytes);
    }
    seek(offset);
    inflate_into(bytes, length);
  }

  void read_raw(uint64_t offset, size_t length, Bytef* out) const {
    if (zip_fseek(file_, static_cast<zip_int64_t>(offset), SEEK_SET) != 0 ||
        zip_fread(file_, out, length) != static_cast<zip_int64_t>(length)) {
      throw_damaged("an entry ends early");
    }
  }

  // The checksum grows for as long as reads leave no gap, and is compared at the entry's end.
  void check_sum(uint64_t offset, size_t length, const Bytef* bytes) const {
    if (offset <= summed_ && summed_ < offset + length) {
      sum_ = crc32_z(sum_, bytes + (summed_ - offset), offset + length - summed_);
      summed_ = offset + length;
    }
    if (summed_ == size() && sum_ != status_.crc) throw_damaged("a checksum is wrong");
  }

  void seek(uint64_t offset) const {
    const auto after = checkpoints_.upper_bound(offset);
    const Inflater* nearest = after == checkpoints_.begin() ? nullptr : &std::prev(after)->second;
    const uint64_t start = nearest ? nearest->stream.total_out : 0;
    if (!cursor_ || cursor_->stream.total_out > offset || cursor_->stream.total_out < start) {
      cursor_ = nearest ? std::make_unique<Inflater>(*nearest) : std::make_unique<Inflater>();
    }
    std::array<Bytef, kChunk> skipped;
    while (cursor_->stream.total_out < offset) {
      inflate_into(skipped.data(), std::min<uint64_t>(kChunk, offset - cursor_->stream.total_out));
    }
  }

  void inflate_into(Bytef* out, size_t length) const {
    // At most 128 checkpoints of 40 kB, whatever the entry's size.
    const uint64_t spacing = std::max<uint64_t>(size() / 128, 2 * kChunk);
    z_stream& stream = cursor_->stream;
    std::array<Bytef, kChunk> input;
    stream.avail_in = 0;
    while (length) {
      const uint64_t position = stream.total_out;
      if (position >= (checkpoints_.empty() ? 0 : checkpoints_.rbegin()->first) + spacing) {
        checkpoints_.emplace(position, *cursor_);
      }
      if (stream.avail_in == 0) {
        stream.next_in = input.data();
        stream.avail_in = std::min<uint64_t>({kChunk, length + 512, status_.comp_size - stream.total_in});
        read_raw(stream.total_in, stream.avail_in, input.data());
      }
      stream.next_out = out;
      stream.avail_out = std::min(length, kChunk);
      const int result = inflate(&stream, Z_NO_FLUSH);
      const size_t produced = stream.total_out - position;
      if (result != Z_OK && (result != Z_STREAM_END || produced < length)) throw_damaged("it can't be decompressed");
      check_sum(position, produced, out);
      out += produced;
      length -= produced;
    }
  }

  std::shared_ptr<ZipArchive::Handle> handle_;
  zip_stat_t status_{};
  zip_file_t* file_ = nullptr;
  mutable std::unique_ptr<Inflater> cursor_;
  mutable std::map<uint64_t, Inflater> checkpoints_;
  mutable uint64_t summed_ = 0;
  mutable uLong sum_ = 0;
};

}  // namespace

ZipArchive::ZipArchive(const std::string& path) : handle_(std::make_shared<Handle>()) {
  handle_->file_size = open_bytes(path)->size();
  int code = 0;
  handle_->archive.reset(zip_open(path.c_str(), ZIP_RDONLY, &code));
  if (!handle_->archive) throw InputError("the archive is cut off or damaged; save or copy it again");
}

std::vector<std::string> ZipArchive::names() const {
  const std::lock_guard lock(handle_->mutex);
  std::vector<std::string> names;
  for (zip_int64_t i = 0; i < zip_get_num_entries(handle_->archive.get(), 0); ++i) {
    const char* name = zip_get_name(handle_->archive.get(), i, ZIP_FL_ENC_RAW);
    names.emplace_back(name ? name : "");
  }
  return names;
}

ByteSourcePtr ZipArchive::open(size_t index) const { return std::make_shared<ZipEntry>(handle_, index); }

}  // namespace mpconvert
