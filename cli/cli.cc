#include "cli/cli.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "core/error.h"
#include "core/file_guard.h"
#include "core/interrupts.h"
#include "core/log.h"
#include "options/check_options.h"
#include "options/config_file.h"
#include "options/run_files.h"
#include "options/text_io.h"
#include "pipeline/process_settings.h"

namespace mpconvert {
namespace {

constexpr int kBadInput = 2, kCouldNotFinish = 3;

struct CommandLine {
  const Command* command = &commands()[0];
  std::vector<std::string> words;
  std::vector<std::pair<const OptionSpec*, Values>> options;  // in the table's order
  std::map<std::string, Values> controls;                     // by flag

  bool has_option(std::string_view key) const {
    return std::any_of(options.begin(), options.end(), [&](const auto& given) { return given.first->key == key; });
  }
};

// The table's options, then the control flags.
std::vector<Flag> all_flags() {
  std::vector<Flag> flags;
  for (const OptionSpec* option : all_options()) {
    const bool is_switch = option->binding.kind == ValueKind::toggle;
    flags.push_back({option->flag(), option->alias, is_switch ? option->negative_flag() : "", !is_switch});
  }
  for (const ControlFlag& flag : control_flags())
    flags.push_back({flag.name, flag.alias, "", !flag.value_name.empty()});
  return flags;
}

[[noreturn]] void refuse_unknown_flag(const std::string& word, const std::vector<Flag>& flags) {
  std::vector<std::string> names;
  for (const Flag& flag : flags) {
    for (const std::string& name : {flag.name, flag.alias, flag.negative}) {
      if (name.starts_with("--")) names.push_back(name.substr(2));
    }
  }
  const std::string name = word.substr(0, word.find('='));
  const std::string near = nearest(name.substr(std::min(name.find_first_not_of('-'), name.size())), names);
  throw InputError("unknown option ", quote(name),
                   near.empty() ? "; see mpconvert --help" : cat("; did you mean --", near, '?'));
}

void check_belongs(const std::string& flag, unsigned takers, const Command& command) {
  if (takers & command.bit || takers == kEveryCommand) return;
  std::vector<std::string> names;
  for (const Command& other : commands()) {
    if (takers & other.bit) names.push_back(other.name);
  }
  throw InputError(flag, " is not an option of ", command.name, "; it belongs to ", join(names));
}

CommandLine read_command_line(int argc, char** argv) {
  const std::vector<Flag> flags = all_flags();
  // What follows -- is nobody's flag, and may be another program's command line.
  char** const end = std::find(argv + 1, argv + argc, std::string_view("--"));
  const Arguments arguments = parse_arguments(static_cast<int>(end - argv), argv, flags);
  CommandLine line;
  for (const std::string& word : arguments.words) {
    if (word.size() > 1 && word[0] == '-') refuse_unknown_flag(word, flags);
    line.words.push_back(word);
  }
  if (end != argv + argc) line.words.insert(line.words.end(), end + 1, argv + argc);
  if (const Command* named = line.words.empty() ? nullptr : find_command(line.words[0])) {
    line.command = named;
    line.words.erase(line.words.begin());
  }
  if (line.command->bit == kRecord && arguments.words.size() > 1)
    throw InputError("put -- before the program, so that its flags stay its own; usage: mpconvert ",
                     line.command->synopsis);
  for (const Arguments::Given& given : arguments.flags) {
    const std::string& name = flags[given.flag].name;
    // Else a forgotten value would swallow the next flag, and write a file called --quiet.
    for (const std::string& value : given.values) {
      if (value.starts_with("--")) throw InputError(name, " needs a value, but is followed by ", quote(value));
    }
    if (given.flag < all_options().size()) {
      check_belongs(name, all_options()[given.flag]->commands, *line.command);
      line.options.emplace_back(all_options()[given.flag], given.values);
    } else {
      check_belongs(name, control_flags()[given.flag - all_options().size()].commands, *line.command);
      line.controls[name] = given.values;
    }
  }
  return line;
}

void check_words(const CommandLine& line, bool may_lack_some) {
  const Command& command = *line.command;
  if (command.bit == kConvert && !line.words.empty() && access(line.words[0].c_str(), F_OK) != 0) {
    std::vector<std::string> names;
    for (const Command& other : commands()) names.push_back(other.name);
    const std::string near =
        line.words[0].find_first_of("./") == std::string::npos ? nearest(line.words[0], names) : "";
    if (!near.empty())
      throw InputError(quote(line.words[0]), " is neither a file nor a command; did you mean ", near, '?');
  }
  if (line.words.size() > command.max_words) {
    throw InputError("unexpected argument ", quote(line.words[command.max_words]), "; usage: mpconvert ",
                     command.synopsis);
  }
  if (line.words.size() < command.min_words && !may_lack_some) {
    throw InputError("too few arguments; usage: mpconvert ", command.synopsis);
  }
}

// calibrate means int8, and says so more loudly than a file that may have been written for another command.
void prefer_int8(Options& options, const CommandLine& line) {
  PassSettings& passes = options.passes;
  const bool is_weight_only = passes.weights_dtype && has_scales(*passes.weights_dtype);
  if (line.has_option("dtype") || !is_compute_float(passes.dtype) || is_weight_only || options.stats_only) return;
  options.warnings.push_back(cat("calibrate writes int8, not the configuration's ", passes.dtype,
                                 "; --float-dtype sets the type of what is not quantized"));
  log_warning(options.warnings.back());
  passes.dtype = kCalibratedDtype;
  if (!line.has_option("weights_dtype")) passes.weights_dtype.reset();
}

// Each source overrides those before it.
Invocation gather(const CommandLine& line) {
  Invocation call{unset_options(), line.words, line.controls.contains("--json")};
  Options& options = call.options;
  if (line.controls.contains("--config")) {
    for (const std::string& path : line.controls.at("--config")) apply_config_file(options, path);
  }
  apply_environment(options);
  for (const auto& [option, values] : line.options) option->apply(options, values, option->flag());
  if ((line.command->bit & ~(kMerge | kRecord)) != 0 && !call.words.empty()) {
    if (line.has_option("model")) throw InputError("give the model as an argument or with --model, not both");
    options.model = call.words[0];
    call.words.erase(call.words.begin());
  }
  options.calibrate = line.command->bit == kCalibrate;
  if (options.quiet) set_verbosity(Verbosity::quiet);
  if (options.calibrate) prefer_int8(options, line);
  if (line.command->bit & (kConvert | kCalibrate)) drop_idle_settings(options);
  return call;
}

int run(int argc, char** argv) {
  if (argc < 2) {
    std::fputs(usage_text().c_str(), stderr);
    return kBadInput;
  }
  const CommandLine line = read_command_line(argc, argv);
  if (line.controls.contains("--help") || line.controls.contains("--version")) {
    print_to_standard_output(line.controls.contains("--help") ? help_text(*line.command) : version_text());
    return 0;
  }
  const bool print_config = line.controls.contains("--print-config");
  check_words(line, print_config);
  const Invocation call = gather(line);
  if (print_config) {
    print_to_standard_output(config_text(call.options));
    return 0;
  }
  apply_process_settings(call.options);
  const FileGuard guard;
  const std::string profile = find_option("profile")->commands & line.command->bit ? call.options.profile : "";
  claim_file("the profile", profile);
  const int exit_code = line.command->run(call);
  if (!profile.empty()) write_profile(profile);
  return exit_code;
}

int fail(int exit_code, const char* kind, std::string_view message) {
  std::string text = cat("mpconvert: ", kind);
  for (size_t end = 0; end != std::string_view::npos; message.remove_prefix(end + 1)) {
    end = message.find('\n');
    text += printable(message.substr(0, end)) + '\n';
  }
  std::fputs(text.c_str(), stderr);
  return exit_code;
}

}  // namespace

int run_cli(int argc, char** argv) {
  try {
    handle_interrupts();
    return run(argc, argv);
  } catch (const InputError& error) {
    return fail(kBadInput, "error: ", error.what());
  } catch (const SystemError& error) {
    return fail(kCouldNotFinish, "error: ", error.what());
  } catch (const std::bad_alloc&) {
    return fail(kCouldNotFinish, "error: ", "out of memory; try smaller samples, or a lower --max-memory");
  } catch (const std::exception& error) {
    return fail(kCouldNotFinish, "internal error, please report it: ", error.what());
  }
}

}  // namespace mpconvert
