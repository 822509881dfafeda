#include "cli/commands.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "calibration/statistics_file.h"
#include "cli/completion.h"
#include "cli/help.h"
#include "cli/record.h"
#include "core/atomic_file.h"
#include "core/error.h"
#include "core/file_guard.h"
#include "core/log.h"
#include "options/check_options.h"
#include "options/run_files.h"
#include "options/text_io.h"
#include "pipeline/compare_strategies.h"
#include "pipeline/convert.h"
#include "pipeline/inspect.h"
#include "pipeline/run_model.h"
#include "pipeline/validate_models.h"
#include "report/report_files.h"
#include "report/wording.h"
#include "report/writers.h"

namespace mpconvert {
namespace {

void say(const Options& options, const std::string& line) {
  if (!options.quiet) print_to_standard_output(printable(line) + '\n');
}

bool streams_are_joined() {
  struct stat output{}, errors{};
  return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 && output.st_dev == errors.st_dev &&
         output.st_ino == errors.st_ino;
}

// The summary shows them too, but it may be on its way to a file.
void log_new_warnings(const Report& report) {
  const std::vector<std::string>& logged = report.options.warnings;
  for (const std::string& warning : report.warnings) {
    if (std::find(logged.begin(), logged.end(), warning) == logged.end()) log_warning(warning);
  }
}

int show(const Report& report) {
  if (report.options.quiet) {
    if (report.exit_code()) std::fputs(cat(printable(verdict_sentence(report)), '\n').c_str(), stderr);
  } else if (report.options.report == "-") {
    std::fputs(summary_report(report).c_str(), stderr);
  } else {
    if (!streams_are_joined()) log_new_warnings(report);
    print_to_standard_output(summary_report(report));
  }
  return report.exit_code();
}

int convert_command(const Invocation& call) { return show(convert(call.options)); }

int validate_command(const Invocation& call) {
  const Options options = resolve_validation_options(call.options, call.words[0]);
  const Report report = validate_models(options, call.words[0]);
  StagedReports(report).commit();
  return show(report);
}

int compare_command(const Invocation& call) {
  const ComparisonTable table = compare_strategies(call.options);
  if (call.options.report == "-" && !call.options.quiet) std::fputs(comparison_text(table).c_str(), stderr);
  if (call.options.report != "-" && !call.options.quiet) print_to_standard_output(comparison_text(table));
  return table.exit_code();
}

int inspect_command(const Invocation& call) {
  const Inspection inspection = inspect_model(call.options);
  print_to_standard_output(call.json ? inspection_json(inspection) : inspection_text(inspection));
  return 0;
}

int run_command(const Invocation& call) {
  const size_t count = run_model(call.options);
  say(call.options,
      cat("wrote the outputs for ", counted(count, call.options.data.empty() ? "synthetic sample" : "sample"), " to ",
          call.options.output));
  return 0;
}

int merge_command(const Invocation& call) {
  const std::string& output = call.options.output;
  if (output.empty()) throw InputError("merge needs a file to write: -o ALL.stats.json");
  for (const std::string& path : call.words) protect_input(path, "one of the shards");
  for (const std::string& path : call.options.configs_read) protect_input(path, "the configuration");
  claim_file("the output", output);
  const StatisticsFile merged = merge_statistics_files(call.words);
  write_file(output, serialize_statistics(merged));
  say(call.options, cat("merged ", counted(call.words.size(), "file"), " with ",
                        counted(merged.statistics.sample_count, "sample"), " into ", output));
  return 0;
}

int record_command(const Invocation& call) { record_program(call.options, call.words); }

int completion_command(const Invocation& call) {
  print_to_standard_output(completion_script(call.words[0]));
  return 0;
}

int help_command(const Invocation& call) {
  const std::string topic = call.words.empty() ? commands()[0].name : call.words[0];
  const Command* command = find_command(topic);
  if (!command && topic != "markdown") throw InputError("there is no command ", quote(topic), "; see mpconvert --help");
  print_to_standard_output(command ? help_text(*command) : markdown_reference());
  return 0;
}

}  // namespace

const std::vector<Command>& commands() {
  static const std::vector<Command> table = {
      {"convert",
       kConvert,
       "MODEL|FOLDER --dtype bf16|fp16|int8|fp32 [--data DIR] [-o OUT]",
       "Convert, validate, report",
       {"model.onnx --dtype bf16", "model.onnx --dtype fp16 --data samples/ --min-sqnr 40 --html report.html",
        "calibrate model.onnx --data photos/ --preprocess imagenet",
        "exported/ --weights-dtype int4 --data text.txt --max-size 100MB -o small/",
        "--config recipe.json --junit budget.xml"},
       0,
       1,
       convert_command},
      {"calibrate",
       kCalibrate,
       "calibrate [MODEL] --data DIR [-o OUT] [--stats-only]",
       "Collect statistics, then convert to int8",
       {"calibrate --data samples/",
        "calibrate model.onnx --data photos/ --preprocess imagenet --max-accuracy-drop 0.5",
        "calibrate model.onnx --data samples/ --stats-only --shard 0/4"},
       0,
       1,
       convert_command},
      {"record",
       kRecord,
       "record -o DIR -- COMMAND...",
       "Run a Python program, and keep what it feeds to ONNX Runtime",
       {"record -o samples/ -- python app.py photos/", "models/ --dtype int8 --data samples/ -o small/"},
       1,
       SIZE_MAX,
       record_command},
      {"validate",
       kValidate,
       "validate ORIGINAL CONVERTED [--data DIR]",
       "Judge any tool's conversion",
       {"validate model.onnx theirs.onnx --data samples/ --min-sqnr 30 --report -"},
       2,
       2,
       validate_command},
      {"compare",
       kCompare,
       "compare MODEL --data DIR",
       "Convert with each strategy that the target offers, and show size, speed and error",
       {"compare model.onnx --data samples/",
        "compare model.onnx --data samples/ --min-sqnr 30 --html strategies.html"},
       0,
       1,
       compare_command},
      {"inspect",
       kInspect,
       "inspect MODEL [--json]",
       "Show inputs, operators, sizes and risks",
       {"inspect model.onnx", "inspect model.onnx --dim sequence=128 --json"},
       0,
       1,
       inspect_command},
      {"run",
       kRun,
       "run MODEL --data DIR -o DIR",
       "Write each sample's outputs as 000.npz, 001.npz...",
       {"run model.bf16.onnx --data samples/ -o outputs/"},
       0,
       1,
       run_command},
      {"merge",
       kMerge,
       "merge A.stats.json B.stats.json... -o ALL.stats.json",
       "Join calibration shards",
       {"merge model.*-of-4.stats.json -o model.stats.json"},
       1,
       SIZE_MAX,
       merge_command},
      {"completion",
       0,
       "completion bash|zsh|fish",
       "Print a completion script for a shell",
       {"completion bash > ~/.local/share/bash-completion/completions/mpconvert"},
       1,
       1,
       completion_command},
      {"help",
       0,
       "help [COMMAND|markdown]",
       "Show a command's options, or all as Markdown",
       {"help calibrate"},
       0,
       1,
       help_command},
  };
  return table;
}

const Command* find_command(std::string_view name) {
  for (const Command& command : commands()) {
    if (command.name == name) return &command;
  }
  return nullptr;
}

const std::vector<ControlFlag>& control_flags() {
  static const std::vector<ControlFlag> table = {
      {"--json", "", "", "Print JSON", kInspect},
      {"--config", "", "FILE", "Read options from a JSON file. Flag beats environment beats file beats default",
       kEveryCommand},
      {"--print-config", "", "", "Print all options as such a file, and do nothing else", kEveryCommand},
      {"--version", "", "", "Print the versions of mpconvert and its libraries, and the CPU path in use",
       kEveryCommand},
      {"--help", "-h", "", "Print this help", kEveryCommand},
  };
  return table;
}

}  // namespace mpconvert
