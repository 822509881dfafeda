// JPEG, PNG and WebP pictures, decoded and resized as Pillow does it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mpconvert {

inline constexpr int64_t kMaxPixels = int64_t{1} << 28;

// 8 bits a channel, channels last.
struct Picture {
  int64_t height = 0, width = 0, channels = 3;
  std::vector<uint8_t> pixels;

  // Sized and black. An InputError beyond kMaxPixels.
  static Picture blank(int64_t height, int64_t width, int64_t channels);
  uint8_t* at(int64_t y, int64_t x) { return pixels.data() + (y * width + x) * channels; }
  const uint8_t* at(int64_t y, int64_t x) const { return pixels.data() + (y * width + x) * channels; }
};

enum class Decode : uint8_t { size_only, pixels };

// RGB, turned upright by its EXIF orientation. The format is told by the contents, not the name.
Picture read_picture(const std::string& path, Decode what);

enum class Interpolation : uint8_t { nearest, bilinear, bicubic, lanczos };

Picture resized(Picture picture, int64_t height, int64_t width, Interpolation interpolation);
Picture to_grey(const Picture& picture);

}  // namespace mpconvert
