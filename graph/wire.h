// Protobuf's wire format, just enough to take the weights out of a model unread, and to splice them back in.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/weight.h"

namespace mpconvert::wire {

inline constexpr uint32_t kFloatDataField = 4, kRawDataField = 9, kExternalDataField = 13;

struct Field {
  uint32_t number;
  bool delimited;
  std::string_view payload;  // of a delimited field
  std::string_view whole;    // with its tag and length
};

// Removes the first field from `message`. An InputError if it is malformed or cut off.
Field take_field(std::string_view& message);
// The tag and length that precede a delimited field's payload.
std::string field_header(uint32_t number, uint64_t length);

// Bytes to be written, among which weights stand for their contents.
class Rope {
 public:
  void append(std::string_view bytes);
  void append(const Weight& weight);
  void append(Rope&& other);
  uint64_t size() const { return size_; }
  void stream(FunctionRef<void(std::string_view)> write) const;

 private:
  struct Piece {
    std::string bytes;
    Weight weight;  // follows the bytes
  };
  std::vector<Piece> pieces_;
  std::string tail_;
  uint64_t size_ = 0;
};

// Copies a serialized ModelProto, with each initializer and tensor attribute replaced by what `replace` makes of it.
Rope rewrite_tensors(std::string_view model, FunctionRef<Rope(std::string_view)> replace);

}  // namespace mpconvert::wire
