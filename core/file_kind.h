// Recognizes the files that people pass by mistake.
#pragma once

#include <string>
#include <string_view>

namespace mpconvert {

bool is_folder(const std::string& path);

// What a file with these bytes really is and what to do about it, such as "it is a Git LFS pointer; ...".
// Empty if it is none of the usual mistakes.
std::string mistaken_file(std::string_view bytes);

// The same for a file that turned out not to be `expected` ("a NumPy file"); never empty.
std::string wrong_format(const std::string& path, std::string_view expected);

}  // namespace mpconvert
