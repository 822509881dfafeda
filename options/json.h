// For the few files of this layer that read or write JSON. It is slow to compile: keep it out of other headers.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "options/options.h"

namespace mpconvert {

using Json = nlohmann::ordered_json;

// Indented, and in ASCII, so that a name from a model can't steer a terminal.
inline std::string json_text(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

// Adds a member whose key is known to be new, without the linear search of operator[].
inline void append_member(Json& object, const std::string& key, Json value) {
  object.get_ref<Json::object_t&>().emplace_back(key, std::move(value));
}

// These three are as in a configuration.
Json options_json(const Options& options);
Json limits_json(const Limits& limits);
Json plan_json(const PinnedPlan& plan);

}  // namespace mpconvert
