#include "data/data_uri.h"

#include <png.h>
#include <simdutf.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace mpconvert {
namespace {

std::string as_data_uri(std::string_view type, std::string_view bytes) {
  std::string text(simdutf::base64_length_from_binary(bytes.size()), '\0');
  simdutf::binary_to_base64(bytes.data(), bytes.size(), text.data());
  return cat("data:", type, ";base64,", text);
}

std::string little_endian(int64_t number, int bytes) {
  std::string text;
  for (int at = 0; at < bytes; ++at) text += static_cast<char>(number >> (8 * at));
  return text;
}

}  // namespace

std::string png_data_uri(const Picture& picture) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(picture.width),
                  .height = static_cast<png_uint_32>(picture.height),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (!png_image_write_to_memory(&image, bytes.data(), &size, 0, picture.pixels.data(), 0, nullptr))
    throw InternalError("can't encode a picture: ", std::string_view(image.message));
  return as_data_uri("image/png", std::string_view(bytes).substr(0, size));
}

std::string wav_data_uri(std::span<const float> sound, int64_t sample_rate, float full_scale) {
  const auto chunk = [](std::string_view name, const std::string& body) {
    return cat(name, little_endian(std::ssize(body), 4), body);
  };
  std::string levels;
  for (const float value : sound)
    levels +=
        little_endian(std::isnan(value) ? 0 : std::lround(std::clamp(value / full_scale, -1.0F, 1.0F) * INT16_MAX), 2);
  // PCM, the channels, frames and bytes in a second, bytes in a frame, and bits.
  const std::string format = cat(little_endian(1, 2), little_endian(1, 2), little_endian(sample_rate, 4),
                                 little_endian(2 * sample_rate, 4), little_endian(2, 2), little_endian(16, 2));
  return as_data_uri("audio/wav", chunk("RIFF", cat("WAVE", chunk("fmt ", format), chunk("data", levels))));
}

}  // namespace mpconvert
