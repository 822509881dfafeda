// Splits a command line into flags and words. It knows nothing of what they mean.
#pragma once

#include <string>
#include <vector>

namespace mpconvert {

struct Flag {
  std::string name;      // --threads
  std::string alias;     // a second name, or empty
  std::string negative;  // for a switch, the name that turns it off, or empty
  bool takes_value = false;
};

struct Arguments {
  struct Given {
    size_t flag;                      // an index in the list of flags
    std::vector<std::string> values;  // one for each time it was given; a bare switch gives true or false
  };
  std::vector<Given> flags;
  std::vector<std::string> words;  // with the flags that are not known
};

// An InputError if a flag lacks its value.
Arguments parse_arguments(int argc, char** argv, const std::vector<Flag>& flags);

}  // namespace mpconvert
