// JSON from users' files. It includes nlohmann/json, so keep it out of other headers.
#pragma once

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace mpconvert {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;

// Takes NaN and Infinity, as Python's json.dumps writes them. An InputError that says where the text goes wrong.
Json parse_json_text(std::string_view text);

// The start of a value, for messages.
std::string excerpt(const Json& value);

}  // namespace mpconvert
