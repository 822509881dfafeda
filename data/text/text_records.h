// The texts in a .txt, .csv, .tsv or JSON Lines file.
#pragma once

#include "data/model_inputs.h"

namespace mpconvert {

// All texts under one --data, together.
inline constexpr size_t kMaxTextBytes = 64'000'000;

struct TextRecord {
  std::vector<std::string> texts;  // one, or a pair
  std::string chat;                // instead: a JSON array of messages with a role and a content
  std::string label;
  size_t line = 0;
};

enum class TextFormat : uint8_t { lines, table, tabbed_table, json_lines };
TextFormat text_format(const std::string& path);

// `columns` names the one or two that hold text; if it is empty, their titles or contents must show it. Never empty.
// InputErrors name the line, and leave naming the file to the caller.
std::vector<TextRecord> parse_texts(std::string_view text, TextFormat format, const std::vector<std::string>& columns);
// An InputError unless it is UTF-8 and not blank.
void check_text(std::string_view text);

// The input for token ids or strings; null if there is none.
const ModelInput* text_input(const std::vector<ModelInput>& inputs);
inline bool takes_text(const std::vector<ModelInput>& inputs) { return text_input(inputs) != nullptr; }
// Whether this JSON Lines file holds text for such a model, rather than arrays under the names of its inputs.
bool holds_text(const std::string& path, const std::vector<ModelInput>& inputs);

}  // namespace mpconvert
