#include "graph/wire.h"

#include <utility>

#include "core/error.h"

namespace mpconvert::wire {
namespace {

// Protobuf's own parser stops at 100 levels, and each subgraph takes three.
constexpr int kMaxDepth = 96;

enum class Message : uint8_t { none, model, graph, node, attribute, tensor };

// The fields that lead from a model to its tensors.
Message child_of(Message parent, uint32_t field) {
  using enum Message;
  if (parent == model && field == 7) return graph;
  if (parent == graph) return field == 1 ? node : field == 5 ? tensor : none;
  if (parent == node && field == 5) return attribute;
  if (parent == attribute) return field == 5 ? tensor : field == 6 ? graph : none;
  return none;
}

[[noreturn]] void fail_cut_off() {
  throw InputError("it ends in the middle of a field, so it is cut off or damaged; export or download it again");
}

[[noreturn]] void fail_malformed() {
  throw InputError("it is not an ONNX model, or is damaged; export or download it again");
}

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    if (bytes.empty()) fail_cut_off();
    const auto byte = static_cast<uint8_t>(bytes[0]);
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail_malformed();
}

void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

Rope rewrite(std::string_view bytes, Message kind, int depth, FunctionRef<Rope(std::string_view)> replace) {
  if (kind == Message::tensor) return replace(bytes);
  if (depth > kMaxDepth) throw InputError("its subgraphs are nested more than ", kMaxDepth / 3 - 1, " deep");
  Rope out;
  while (!bytes.empty()) {
    const Field field = take_field(bytes);
    const Message child = field.delimited ? child_of(kind, field.number) : Message::none;
    if (child == Message::none) {
      out.append(field.whole);
      continue;
    }
    Rope inner = rewrite(field.payload, child, depth + 1, replace);
    out.append(field_header(field.number, inner.size()));
    out.append(std::move(inner));
  }
  return out;
}

}  // namespace

Field take_field(std::string_view& message) {
  const std::string_view start = message;
  const uint64_t tag = take_varint(message), encoding = tag & 7;
  if (tag >> 3 == 0 || tag >> 32 != 0 || (encoding > 2 && encoding != 5)) fail_malformed();
  const uint64_t number = encoding == 0 || encoding == 2 ? take_varint(message) : 0;
  const uint64_t length = encoding == 2 ? number : encoding == 1 ? 8 : encoding == 5 ? 4 : 0;
  if (length > message.size()) fail_cut_off();
  const std::string_view payload = message.substr(0, length);
  message.remove_prefix(length);
  return {static_cast<uint32_t>(tag >> 3), encoding == 2, payload, start.substr(0, start.size() - message.size())};
}

std::string field_header(uint32_t number, uint64_t length) {
  std::string header;
  append_varint(header, number << 3 | 2);
  append_varint(header, length);
  return header;
}

void Rope::append(std::string_view bytes) {
  tail_ += bytes;
  size_ += bytes.size();
}

void Rope::append(const Weight& weight) {
  pieces_.push_back({std::exchange(tail_, {}), weight});
  size_ += weight.byte_size();
}

void Rope::append(Rope&& other) {
  for (const Piece& piece : other.pieces_) {
    append(std::string_view(piece.bytes));
    append(piece.weight);
  }
  append(std::string_view(other.tail_));
}

void Rope::stream(FunctionRef<void(std::string_view)> write) const {
  for (const Piece& piece : pieces_) {
    write(piece.bytes);
    piece.weight.stream(
        [&](const Tensor& part) { write({reinterpret_cast<const char*>(part.bytes()), part.byte_size()}); });
  }
  write(tail_);
}

Rope rewrite_tensors(std::string_view model, FunctionRef<Rope(std::string_view)> replace) {
  return rewrite(model, Message::model, 0, replace);
}

}  // namespace mpconvert::wire
