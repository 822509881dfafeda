#include "cli/completion.h"

#include "cli/help.h"
#include "core/text.h"

namespace mpconvert {
namespace {

// The commands that have a name to type.
std::string command_names(unsigned bits = kEveryCommand) {
  std::vector<std::string> names;
  for (const Command& command : commands()) {
    if (bits == kEveryCommand ? command.bit != kConvert : command.bit & bits & ~kConvert) names.push_back(command.name);
  }
  return join(names, " ");
}

bool takes_path(const FlagHelp& flag) { return flag.value_name.ends_with("FILE") || flag.value_name == "DIR"; }

std::string flag_names(const std::vector<FlagHelp>& flags, unsigned bit) {
  std::string names;
  for (const FlagHelp& flag : flags) {
    if (flag.commands & bit) names += cat(' ', flag.name, flag.alias.empty() ? "" : " ", flag.alias);
  }
  return names;
}

// An empty COMPREPLY leaves the shell to complete file names.
std::string bash_script() {
  const std::vector<FlagHelp> flags = describe_flags();
  std::string script =
      "_mpconvert() {\n  local word=${COMP_WORDS[COMP_CWORD]} choices=\n  case ${COMP_WORDS[COMP_CWORD - 1]} in\n";
  for (const FlagHelp& flag : flags) {
    if (!flag.choices.empty()) script += cat("    ", flag.name, ") choices='", join(flag.choices, " "), "' ;;\n");
  }
  script += cat("    completion) choices='bash zsh fish' ;;\n    help) choices='", command_names(), "' ;;\n  esac\n",
                "  if [[ $word == -* ]]; then\n    case ${COMP_WORDS[1]} in\n");
  for (const Command& command : commands()) {
    if (command.bit != kConvert)
      script += cat("      ", command.name, ") choices='", flag_names(flags, command.bit), "' ;;\n");
  }
  return script + cat("      *) choices='", flag_names(flags, kConvert), "' ;;\n    esac\n  fi\n",
                      "  COMPREPLY=($(compgen -W \"$choices\" -- \"$word\"))\n",
                      "  if [[ $COMP_CWORD == 1 && $word != -* ]]; then\n", "    COMPREPLY=($(compgen -W '",
                      command_names(), "' -- \"$word\"))\n", "    if [[ ${#COMPREPLY[@]} != 0 ]]; then\n",
                      "      local IFS=$'\\n'\n      COMPREPLY+=($(compgen -f -- \"$word\"))\n    fi\n  fi\n}\n",
                      "complete -o default -o filenames -F _mpconvert mpconvert\n");
}

// The help up to its first semicolon, with a backslash before each of the `special` characters.
std::string short_help(const FlagHelp& flag, std::string_view special) {
  std::string out;
  for (const char character : flag.help.substr(0, flag.help.find(';'))) {
    if (special.find(character) != std::string_view::npos) out += '\\';
    out += character;
  }
  return out;
}

std::string zsh_script() {
  std::string script = "#compdef mpconvert\n_mpconvert() {\n  local -a flags\n  local command=${words[2]}\n";
  script += cat("  [[ ' ", command_names(), " ' == *\" $command \"* ]] || command=convert\n");
  for (const FlagHelp& flag : describe_flags()) {
    const std::string action = takes_path(flag)       ? "_files"
                               : flag.choices.empty() ? " "
                                                      : cat('(', join(flag.choices, " "), ')');
    const std::string names = flag.alias.empty() ? flag.name : cat('{', flag.name, ',', flag.alias, '}');
    script += cat("  [[ ' ", flag.commands & kConvert ? "convert " : "", command_names(flag.commands),
                  " ' == *\" $command \"* ]] && flags+=(", flag.repeatable ? "\\*" : "", names, "\"[",
                  short_help(flag, "[]\"$`"), ']', flag.value_name.empty() ? "" : ":value:" + action, "\")\n");
  }
  return script +
         cat("  _arguments $flags '1: :{_alternative \"commands:command:(", command_names(),
             ")\" files:model:_files}' '*:file:_files'\n}\n",
             "if [[ $funcstack[1] == _mpconvert ]]; then _mpconvert \"$@\"; else compdef _mpconvert mpconvert; fi\n");
}

std::string fish_script() {
  std::string script;
  for (const Command& command : commands()) {
    if (command.bit == kConvert) continue;
    script += cat("complete -c mpconvert -n __fish_is_first_arg -a ", command.name, " -d \"", command.summary, "\"\n");
  }
  for (const FlagHelp& flag : describe_flags()) {
    script += "complete -c mpconvert";
    if (flag.commands != kEveryCommand) {
      const bool is_default = flag.commands & kConvert;
      script += cat(" -n '", is_default ? "not " : "", "__fish_seen_subcommand_from ",
                    command_names(is_default ? kEveryCommand & ~flag.commands : flag.commands), '\'');
    }
    for (const std::string& name : {flag.name, flag.alias}) {
      if (!name.empty()) script += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
    }
    if (!flag.value_name.empty()) script += takes_path(flag) ? " -r" : " -x";
    if (!flag.choices.empty()) script += cat(" -a '", join(flag.choices, " "), '\'');
    script += cat(" -d \"", short_help(flag, "\"$"), "\"\n");
  }
  return script;
}

}  // namespace

std::string completion_script(const std::string& shell) {
  constexpr std::string (*kScripts[])() = {bash_script, zsh_script, fish_script};
  return kScripts[parse_choice(shell, {"bash", "zsh", "fish"})]();
}

}  // namespace mpconvert
