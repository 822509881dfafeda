#pragma once

#include <string>

namespace mpconvert {

// Marks as inputs the files that Hugging Face's libraries read from this folder, or from the folder of this file: its
// configurations, tokenizer and processors. Python opens them, so the guard would not learn of them otherwise.
void protect_export_files(const std::string& path);

}  // namespace mpconvert
