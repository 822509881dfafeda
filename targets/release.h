// A release of ONNX Runtime, and the files that it loads.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mpconvert {

struct Release {
  int major = 0, minor = 0;

  // 1.21, or 1.21.0 and the like, as a library calls itself.
  static std::optional<Release> parse(std::string_view text);
  int64_t highest_opset() const;
  int64_t highest_ir_version() const;
  auto operator<=>(const Release&) const = default;
};

void append_text(std::string& out, const Release& release);

// The oldest whose limits are known, and the oldest whose operators are.
inline constexpr Release kOldestRelease{1, 6}, kOldestTriedRelease{1, 16};

// The oldest release that loads a model, and what the one before it lacks.
struct ReleaseNeed {
  Release release;
  std::string cause;
};

}  // namespace mpconvert
