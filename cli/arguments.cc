#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "core/error.h"

namespace mpconvert {

Arguments parse_arguments(int argc, char** argv, const std::vector<Flag>& flags) {
  // CLI11 would take the next word for the value of --data=$UNSET.
  for (const std::string_view word : std::vector<std::string_view>(argv + 1, argv + argc)) {
    if (word.starts_with("--") && word.find('=') == word.size() - 1) {
      throw InputError(printable(word.substr(0, word.size() - 1)), " needs a value");
    }
  }
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  std::vector<CLI::Option*> options;
  for (const Flag& flag : flags) {
    const std::string names =
        cat(flag.name, flag.alias.empty() ? "" : ",", flag.alias, flag.negative.empty() ? "" : ",!", flag.negative);
    options.push_back((flag.takes_value ? app.add_option(names) : app.add_flag(names))->take_all());
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ArgumentMismatch& error) {
    const std::string_view message = error.what();
    throw InputError(printable(message.substr(0, message.find(':'))), " needs a value");
  } catch (const CLI::Error& error) {
    throw InputError(printable(error.what()));
  }
  Arguments arguments{.words = app.remaining()};
  for (size_t i = 0; i < options.size(); ++i) {
    if (options[i]->count()) arguments.flags.push_back({i, options[i]->results()});
  }
  return arguments;
}

}  // namespace mpconvert
