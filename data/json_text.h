// JSON from users' files. It includes nlohmann/json, so keep it out of other headers.
#pragma once

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace mpconvert {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;

// An InputError that says where the text goes wrong.
inline Json parse_json_text(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxJsonDepth) throw InputError("JSON is nested deeper than the limit of ", kMaxJsonDepth);
    return true;
  };
  try {
    return Json::parse(text.begin(), text.end(), limit_depth);
  } catch (const Json::exception& error) {
    std::string message = error.what();
    // The caller knows which line of its file a single line is.
    const size_t line = text.find('\n') == std::string_view::npos ? message.find("line 1, ") : std::string::npos;
    if (line != std::string::npos) message.erase(line, 8);
    throw InputError("not valid JSON: ", printable(message.substr(message.find("] ") + 2, 200)));
  }
}

// The start of a value, for messages.
inline std::string excerpt(const Json& value) {
  const std::string text = value.dump(-1, ' ', true);
  return text.size() > 40 ? text.substr(0, 40) + "..." : text;
}

}  // namespace mpconvert
