#pragma once

#include <string>

namespace mpconvert {

// A small text file or a pipe, as UTF-8. The path - is standard input. Takes UTF-16 too, as PowerShell's > writes it.
std::string read_text_file(const std::string& path);

// A SystemError if standard output is full or closed.
void print_to_standard_output(std::string_view text);

}  // namespace mpconvert
