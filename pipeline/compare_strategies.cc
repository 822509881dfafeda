#include "pipeline/compare_strategies.h"

#include <cstring>
#include <filesystem>
#include <list>

#include "core/atomic_file.h"
#include "core/compute_budget.h"
#include "core/error.h"
#include "core/file_kind.h"
#include "core/temporary_folder.h"
#include "options/check_against_model.h"
#include "options/check_options.h"
#include "options/option_table.h"
#include "options/text_io.h"
#include "pipeline/convert.h"
#include "pipeline/observe.h"
#include "pipeline/open_model.h"
#include "pipeline/process_settings.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

// Quantized types come first, as their statistics serve the others.
std::vector<std::pair<std::string, PassSettings>> offered_strategies(const PassSettings& base) {
  const TargetProfile& target = target_profile(base.target);
  std::vector<std::pair<std::string, PassSettings>> strategies;
  const auto add = [&](const std::string& name, DType dtype) -> PassSettings& {
    PassSettings& settings = strategies.emplace_back(name, base).second;
    settings.dtype = dtype;
    settings.weights_dtype.reset();
    if (!has_scales(dtype)) settings.float_dtype = DType::fp32;
    return settings;
  };
  if (const auto integers = std::ranges::find_if(target.activations, is_integer);
      integers != target.activations.end()) {
    const DType dtype = format_of(*integers).weights;
    add(cat(dtype), dtype);
    if (target.pairs == PairPlacement::everywhere && target.has_activations(DType::uint16)) {
      add(cat(dtype, ", uint16 activations"), dtype).int8.out_type = Int8Settings::OutType::uint16;
    }
  }
  for (const NumberFormat& format : number_formats()) {
    if (is_float(format.element) && format.element != DType::fp32 && target.has_activations(format.element))
      add(cat(format.name), format.element);
  }
  std::vector<DType> stored = target.weights;
  if (target.stores_fp16_weights) stored.push_back(DType::fp16);
  for (const DType weights : stored) add(cat(format_name(weights), " weights"), DType::fp32).weights_dtype = weights;
  return strategies;
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char character) {
    return std::isalnum(character) || std::strchr("_-+=.,/:@%", character);
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  // What can't be shown is spelt in escapes, which the shell's $'...' turns back into it.
  if (printable(text) != text) {
    std::string escaped;
    for (const char character : text) escaped += cat(character == '\'' || character == '\\' ? "\\" : "", character);
    return cat("$'", printable(escaped), '\'');
  }
  std::string word = "'";
  for (const char character : text) word += character == '\'' ? "'\\''" : std::string(1, character);
  return word + '\'';
}

// The flags for all that differs from the defaults. Only the limits of single outputs have none.
std::string command_for(const Options& options) {
  std::string command = "mpconvert " + shell_word(options.model.starts_with('-') || !options.model.ends_with(".onnx")
                                                      ? (std::filesystem::path(".") / options.model).string()
                                                      : options.model);
  for (const std::string& path : options.budget.outputs.empty() ? Values{} : options.configs_read)
    command += " --config " + shell_word(path);
  const Options defaults = unset_options();
  for (const OptionSpec* option : all_options()) {
    const Values values = option->binding.get(options);
    if (option->key == "model" || !(option->commands & kConvert) || values == option->binding.get(defaults)) continue;
    for (const std::string& value : values) {
      if (option->binding.kind == ValueKind::toggle) {
        command += ' ' + (parse_switch(value) ? option->flag() : option->negative_flag());
      } else {
        command += cat(' ', option->flag(), value.starts_with('-') ? '=' : ' ', shell_word(value));
      }
    }
  }
  return command;
}

}  // namespace

ComparisonTable compare_strategies(const Options& given) {
  if (given.model.empty()) throw InputError("name the model to compare: mpconvert compare MODEL --data DIR");
  const Options checked = resolve_validation_options(given, "");
  if (!is_folder(given.model)) check_against_model(checked, open_model(given.model));
  Options base = given;
  base.output = base.report = base.html = base.junit = base.save_config = base.profile = "";
  base.plan.reset();
  base.reports_read.clear();
  base.quiet = base.verbose = false;
  ComparisonTable table{given.model};
  SharedStatistics shared;
  const auto runner = keep_runner(given);
  const ComputeBudget whole(given.total_time);
  auto strategies = offered_strategies(given.passes);
  for (auto& [name, settings] : strategies) {
    const auto part = ComputeBudget::one_of(strategies.size() - table.strategies.size());
    Options options = base;
    options.passes = std::move(settings);
    ComparedStrategy& strategy = table.strategies.emplace_back(name, command_for(options));
    const TemporaryFolder folder;
    options.output = folder.path_of("converted");
    options.quiet = !(options.verbose = given.verbose);
    try {
      strategy.report = convert_sharing(options, &shared);
    } catch (const InputError& error) {
      strategy.refusal = error.what();
    }
  }
  apply_process_settings(given);
  if (std::ranges::none_of(table.strategies, [](const ComparedStrategy& strategy) { return strategy.refusal.empty(); }))
    throw InputError(table.strategies.at(0).refusal);
  std::list<AtomicFile> files;
  if (checked.report != "-" && !checked.report.empty())
    files.emplace_back(checked.report).write(comparison_json(table));
  if (!checked.html.empty()) files.emplace_back(checked.html).write(comparison_html(table));
  for (AtomicFile& file : files) file.flush();
  if (checked.report == "-") print_to_standard_output(comparison_json(table));
  for (AtomicFile& file : files) file.commit();
  return table;
}

}  // namespace mpconvert
