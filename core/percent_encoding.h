// Carries any bytes, such as a file name that is not UTF-8, in printable ASCII without spaces: caf%e9.onnx.
#pragma once

#include <string>
#include <string_view>

namespace mpconvert {

std::string percent_encode(std::string_view bytes);
// A % without two hexadecimal digits stands for itself.
std::string percent_decode(std::string_view text);

}  // namespace mpconvert
