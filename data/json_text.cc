#include "data/json_text.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <cmath>

namespace mpconvert {
namespace {

// Builds a Json from RapidJSON's events, as nlohmann's own parser can't be made to take NaN.
class JsonBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonBuilder> {
 public:
  explicit JsonBuilder(Json& root) : root_(root) {}

  // NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method): RapidJSON's names
  bool Null() { return add(nullptr); }
  bool Bool(bool value) { return add(value); }
  bool Int(int value) { return add(value); }
  bool Uint(unsigned value) { return add(value); }
  bool Int64(int64_t value) { return add(value); }
  bool Uint64(uint64_t value) { return add(value); }
  bool Double(double value) { return add(value); }
  bool String(const char* text, size_t length, bool /*copy*/) { return add(std::string(text, length)); }
  bool Key(const char* text, size_t length, bool /*copy*/) {
    key_.assign(text, length);
    return true;
  }
  bool StartObject() { return open(Json::object()); }
  bool StartArray() { return open(Json::array()); }
  bool EndObject(size_t /*count*/) { return close(); }
  bool EndArray(size_t /*count*/) { return close(); }
  // NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

 private:
  Json& next() {
    return open_.empty() ? root_ : open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  bool add(Json value) {
    next() = std::move(value);
    return true;
  }

  bool open(Json container) {
    if (open_.size() > kMaxJsonDepth) throw InputError("JSON is nested deeper than the limit of ", kMaxJsonDepth);
    open_.push_back(&(next() = std::move(container)));
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Json& root_;
  std::vector<Json*> open_;
  std::string key_;
};

// The caller knows which line of its file a single line is.
std::string line_and_column(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const std::string column = cat("column ", before.size() - (before.rfind('\n') + 1) + 1);
  if (text.find('\n') == std::string_view::npos) return column;
  return cat("line ", 1 + std::ranges::count(before, '\n'), ", ", column);
}

}  // namespace

Json parse_json_text(std::string_view text) {
  constexpr unsigned kFlags =
      rapidjson::kParseNanAndInfFlag | rapidjson::kParseFullPrecisionFlag | rapidjson::kParseValidateEncodingFlag;
  rapidjson::MemoryStream bytes(text.data(), text.size());
  rapidjson::EncodedInputStream<rapidjson::UTF8<>, rapidjson::MemoryStream> stream(bytes);  // skips a byte order mark
  Json json;
  JsonBuilder builder(json);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);
  if (!result.IsError()) return json;
  std::string cause = rapidjson::GetParseError_En(result.Code());
  cause.pop_back();  // its full stop
  const std::string_view found = text.substr(std::min(result.Offset(), text.size()), 20);
  throw InputError("not valid JSON at ", line_and_column(text, result.Offset()), ": ", cause, ", found ",
                   found.empty() ? "the end" : quote(found));
}

std::string excerpt(const Json& value) {
  if (value.is_number_float() && !std::isfinite(value.get<double>())) return cat(value.get<double>());
  const std::string text = value.dump(-1, ' ', true);
  return text.size() > 40 ? text.substr(0, 40) + "..." : text;
}

}  // namespace mpconvert
