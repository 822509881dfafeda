// The table of commands.
#pragma once

#include "options/option_table.h"

namespace mpconvert {

struct Invocation {
  Options options;
  std::vector<std::string> words;  // the arguments that are no flags, after the model if the command takes one
  bool json = false;
};

struct Command {
  std::string name;  // the first command is also the default one
  unsigned bit;      // of CommandSet; 0 if it takes no options
  std::string synopsis, summary;
  std::vector<std::string> examples;
  size_t min_words, max_words;    // the model included
  int (*run)(const Invocation&);  // returns the exit code
};

const std::vector<Command>& commands();
// Null if there is none of that name.
const Command* find_command(std::string_view name);

// The options that steer the command line itself, and so are no keys of a configuration.
struct ControlFlag {
  std::string name, alias, value_name, help;
  unsigned commands;
};
const std::vector<ControlFlag>& control_flags();

}  // namespace mpconvert
