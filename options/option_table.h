// The one table of options. Flags, environment variables, configuration keys, help and completion all come from it.
#pragma once

#include "options/binding.h"

namespace mpconvert {

// The commands, as bits.
enum CommandSet : uint8_t {
  kConvert = 1,
  kCalibrate = 2,
  kValidate = 4,
  kInspect = 8,
  kRun = 16,
  kMerge = 32,
  kCompare = 64,
  kRecord = 128,
  kEveryCommand = 255,
};

struct OptionSpec {
  std::string key;         // min_sqnr; the flag is --min-sqnr
  std::string value_name;  // for help; FILE and DIR are completed as paths. Empty for switches and choices
  Binding binding;
  std::string help;
  unsigned commands = 0;  // those that take it; 0: as its group
  std::string alias;      // a second flag, with its dashes
  bool from_environment = false;

  std::string flag() const;
  // --no-search for `search`.
  std::string negative_flag() const;
  // MPCONVERT_VERBOSE for `verbose`.
  std::string variable() const;
  // Sets the option. An InputError that starts with `source` if a value is not one that it takes.
  void apply(Options& options, const Values& values, std::string_view source) const;
};

struct OptionGroup {
  std::string title;
  unsigned commands;
  std::vector<OptionSpec> options;
};

const std::vector<OptionGroup>& option_groups();
// In the order of the groups, which is also the order in which they are applied.
const std::vector<const OptionSpec*>& all_options();
// Null if there is no such key.
const OptionSpec* find_option(std::string_view key);

// The defaults, but with no --dtype chosen yet.
Options unset_options();
// Applies the MPCONVERT_ variables that are set and not empty.
void apply_environment(Options& options);

// The candidate that is the fewest edits away, or an empty string if none is close.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace mpconvert
