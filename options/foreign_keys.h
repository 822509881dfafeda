// The configuration keys that training tools use, and what each means for a conversion.
#pragma once

#include <map>

#include "options/binding.h"

namespace mpconvert {

struct Setting {
  std::string written_key;  // as the file spells it
  Values values;
};
using Settings = std::map<std::string, Setting>;  // by key

const std::vector<std::string>& foreign_keys();

// Replaces those keys, and a `mode` that names a type, with the table's own. An InputError if two disagree.
Settings translate_foreign_keys(Settings settings);

}  // namespace mpconvert
