// libjpeg and libpng report errors by longjmp. So the functions that call setjmp own nothing that needs destroying.
#include <csetjmp>
#include <cstdio>
// jpeglib.h needs <cstdio> before it.
#include <jerror.h>
#include <jpeglib.h>
#include <png.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include <array>
#include <cstring>

#include "core/error.h"
#include "core/file_kind.h"
#include "core/mapped_file.h"
#include "data/picture.h"

namespace mpconvert {
namespace {

// 1 to 8, as EXIF numbers them; 1 is upright.
int exif_orientation(std::string_view tiff) {
  const auto number = [&](size_t offset, size_t length) {
    size_t value = 0;
    for (size_t i = 0; i < length && offset + length <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[offset + (tiff[0] == 'M' ? i : length - 1 - i)]);
    }
    return value;
  };
  constexpr size_t kOrientationTag = 0x112, kEntryBytes = 12;
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes, value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

Picture upright(Picture stored, int orientation) {
  if (orientation == 1) return stored;
  const bool transposes = orientation >= 5;
  const bool mirrors_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool mirrors_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture result = stored;
  if (transposes) std::swap(result.height, result.width);
  for (int64_t y = 0; y < stored.height && !stored.pixels.empty(); ++y) {
    for (int64_t x = 0; x < stored.width; ++x) {
      const int64_t row = mirrors_y ? stored.height - 1 - y : y, column = mirrors_x ? stored.width - 1 - x : x;
      std::memcpy(transposes ? result.at(column, row) : result.at(row, column), stored.at(y, x), 3);
    }
  }
  return result;
}

// JPEG files hold CMYK inverted.
Picture from_inverted_cmyk(const Picture& cmyk) {
  Picture rgb = Picture::blank(cmyk.height, cmyk.width, 3);
  for (size_t i = 0; i < rgb.pixels.size(); ++i) {
    const uint8_t* ink = &cmyk.pixels[i / 3 * 4];
    rgb.pixels[i] = ink[3] - ((255 - ink[i % 3]) * ink[3] + 127) / 255;
  }
  return rgb;
}

class JpegReader {
 public:
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  Picture read(std::string_view bytes, Decode what) {
    if (!decode(bytes, what)) throw InputError("the JPEG picture is cut off or damaged: ", message_.data());
    return upright(picture_.channels == 4 ? from_inverted_cmyk(picture_) : std::move(picture_), orientation_);
  }

 private:
  [[noreturn]] static void fail(j_common_ptr jpeg) {
    auto* self = static_cast<JpegReader*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, self->message_.data());
    std::longjmp(self->escape_, 1);
  }

  bool decode(std::string_view bytes, Decode what) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    // libjpeg would only warn of a missing end, and fill the rest with grey.
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      if (level < 0 && jpeg->err->msg_code == JWRN_JPEG_EOF) fail(jpeg);
    };
    if (setjmp(escape_)) return false;
    jpeg_create_decompress(&jpeg_);
    jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&jpeg_, TRUE);
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with("Exif") && data.size() > 6) orientation_ = exif_orientation(data.substr(6));
    }
    picture_ = {jpeg_.image_height, jpeg_.image_width};
    if (what == Decode::size_only) return true;
    jpeg_.out_color_space = jpeg_.num_components == 4 ? JCS_CMYK : JCS_RGB;
    picture_ = Picture::blank(picture_.height, picture_.width, jpeg_.num_components == 4 ? 4 : 3);
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = picture_.at(jpeg_.output_scanline, 0);
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    return true;
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  Picture picture_;
  int orientation_ = 1;
};

class PngReader {
 public:
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Picture read(std::string_view bytes, Decode what) {
    rest_ = bytes;
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {});
    info_ = png_create_info_struct(png_);
    if (!info_) throw std::bad_alloc();
    if (!decode(what)) throw InputError("the PNG picture is cut off or damaged: ", printable(message_));
    return upright(std::move(picture_), orientation_);
  }

 private:
  [[noreturn]] static void fail(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  static void take(png_structp png, png_bytep out, size_t length) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (length > rest.size()) fail(png, "it ends early");
    std::memcpy(out, rest.data(), length);
    rest.remove_prefix(length);
  }

  bool decode(Decode what) {
    if (setjmp(png_jmpbuf(png_))) return false;
    png_set_read_fn(png_, this, take);
    png_read_info(png_, info_);
    png_bytep exif = nullptr;
    png_uint_32 exif_length = 0;
    if (png_get_eXIf_1(png_, info_, &exif_length, &exif)) {
      orientation_ = exif_orientation({reinterpret_cast<const char*>(exif), exif_length});
    }
    picture_ = {png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    if (what == Decode::size_only) return true;
    picture_ = Picture::blank(picture_.height, picture_.width, 3);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    while (passes-- > 0) {
      for (int64_t y = 0; y < picture_.height; ++y) png_read_row(png_, picture_.at(y, 0), nullptr);
    }
    return true;
  }

  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  std::string_view rest_;
  std::string message_;
  Picture picture_;
  int orientation_ = 1;
};

// Of an animation, the first frame.
Picture read_webp(std::string_view bytes, Decode what) {
  const auto require = [](bool succeeded) {
    if (!succeeded) throw InputError("the WebP picture is cut off or damaged");
  };
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame{};
  require(file && WebPDemuxGetFrame(file.get(), 1, &frame));
  Picture picture{WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT), WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH)};
  if (what == Decode::pixels) {
    picture = Picture::blank(picture.height, picture.width, 3);
    uint8_t* corner = picture.at(frame.y_offset, frame.x_offset);
    require(WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, corner,
                              picture.pixels.data() + picture.pixels.size() - corner,
                              3 * static_cast<int>(picture.width)));
  }
  WebPChunkIterator exif{};
  if (!WebPDemuxGetChunk(file.get(), "EXIF", 1, &exif)) return picture;
  const std::string_view tiff(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
  return upright(std::move(picture),
                 exif_orientation(tiff.starts_with("Exif") && tiff.size() > 6 ? tiff.substr(6) : tiff));
}

}  // namespace

Picture Picture::blank(int64_t height, int64_t width, int64_t channels) {
  if (height < 1 || width < 1 || height > kMaxPixels / width) {
    throw InputError("a picture of ", height, " by ", width, " is outside the limits of 1 to ", kMaxPixels, " pixels");
  }
  return {height, width, channels, std::vector<uint8_t>(height * width * channels)};
}

Picture read_picture(const std::string& path, Decode what) {
  const auto file = MappedFile::open(path);
  if (file->bytes().starts_with("\xff\xd8")) return JpegReader().read(file->bytes(), what);
  if (file->bytes().starts_with("\x89PNG")) return PngReader().read(file->bytes(), what);
  if (file->bytes().starts_with("RIFF") && file->bytes().find("WEBP") == 8) return read_webp(file->bytes(), what);
  throw InputError(wrong_format(path, "a JPEG, PNG or WebP picture"));
}

}  // namespace mpconvert
