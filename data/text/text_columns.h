// Tells which columns of a table, or keys of a JSON object, hold the text.
#pragma once

#include "core/error.h"
#include "data/table.h"

namespace mpconvert {

// Those that `named` names, else those with the titles that public data sets use. Empty if there are none.
// An InputError if a named one is missing.
std::vector<size_t> titled_text_columns(const Record& header, const std::vector<std::string>& named);

// The only column with words in it that are no ids or labels. An InputError that lists the columns if there is none.
size_t only_text_column(const Table& table);

InputError no_text_column(const Record& header);

std::optional<size_t> find_label_column(const Record& header);

// Whether it has several words, or a script that needs no spaces.
bool is_prose(std::string_view field);

}  // namespace mpconvert
