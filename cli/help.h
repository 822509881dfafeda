// Help, made from the tables of commands and options.
#pragma once

#include "cli/commands.h"

namespace mpconvert {

// One flag as the user sees it.
struct FlagHelp {
  std::string group, name, alias;
  std::string value_name;  // empty for a switch
  std::vector<std::string> choices;
  std::string help, default_value, variable;
  bool repeatable = false;
  unsigned commands = 0;
};
std::vector<FlagHelp> describe_flags();

// The commands alone.
std::string usage_text();
std::string help_text(const Command& command);
// The tables of docs/cli.md.
std::string markdown_reference();
std::string version_text();

}  // namespace mpconvert
