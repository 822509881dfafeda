#include "options/run_files.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "core/atomic_file.h"
#include "core/error.h"
#include "core/file_guard.h"
#include "core/mapped_file.h"
#include "core/text_file.h"
#include "data/hugging_face/export_files.h"
#include "graph/model_files.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

// Earlier results may lie among the samples, and may be replaced.
bool may_be_a_sample(const std::string& name) {
  const std::string lower = lower_case(name);
  return !lower.ends_with(".json") && !lower.ends_with(".html") && !lower.ends_with(".xml") &&
         !lower.ends_with(".onnx") && !matches_glob("*.????????????????.data", lower);
}

bool starts_as_text(const std::string& path) {
  constexpr size_t kLength = 256;
  const auto file = MappedFile::peek(path);
  const std::string_view start = file->bytes().substr(0, kLength);
  return start.find('\0') == std::string_view::npos && find_invalid_utf8(start) == std::string_view::npos;
}

std::string object_to_models_and_their_data(const std::string& path) {
  if (peek_metadata(path)) return is_our_model(path) ? "a model" : "an original: a model that mpconvert did not write";
  // An earlier report is the usual case, and no reason to open the models around it.
  const std::string model = starts_as_text(path) ? "" : model_that_needs(path);
  return model.empty() ? "" : cat("the external data of ", quote(model));
}

std::string object_to_originals(const std::string& path) {
  return is_our_model(path) ? "" : object_to_models_and_their_data(path);
}

void claim_plain_file(const std::string& role, const std::string& path, const Objection& objection) {
  if (path.empty()) return;
  if (path == "-") throw InputError(role, " can't go to standard output; only --report can");
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  const std::string subject = cat(role, ' ', quote(path));
  const std::string parent = fs::path(path).parent_path(), existing = nearest_existing(parent);
  const std::string folder = existing.empty() ? "." : existing;
  if (fs::is_directory(status) || path.ends_with('/')) throw InputError(subject, " is a folder; name a file");
  // Results are renamed into place, which would replace a device or a pipe rather than write to it.
  if (fs::is_other(status) || path.starts_with("/dev/std") || path.starts_with("/dev/fd/")) {
    throw InputError(subject, " is not a plain file");
  }
  if (!fs::is_directory(folder, ignored))
    throw InputError(subject, ": ", quote(folder.substr(0, folder.size() - 1)), " is not a folder");
  // Where a path leads that climbs out of a missing folder shows only once that is made.
  if (const fs::path missing = path.substr(existing.size()); std::ranges::count(missing, "..") > 0)
    throw InputError(subject, ": there is no folder ", quote(parent));
  claim_output(role, path, objection);
  if (access(folder.c_str(), W_OK | X_OK) != 0)
    throw SystemError("can't write ", quote(path), ": ", std::strerror(errno));
}

std::string after_equals(const std::string& text) {
  const size_t sign = text.find('=');
  return sign == std::string::npos ? "" : text.substr(sign + 1);
}

void protect_configuration(const std::string& path) {
  protect_input(path == "-" ? "/dev/stdin" : path, "the configuration");
}

}  // namespace

void protect_named_inputs(const Options& options) {
  protect_input(options.model, "the input model");
  protect_input(options.labels, "the labels");
  protect_inputs_below(options.labels, "the labels", may_be_a_sample);
  if (!options.calibrate) protect_input(options.stats, "the statistics");
  for (const std::string& path : options.configs_read) protect_configuration(path);
  // A report that is replayed may be replaced by the new report, which replays alike, but by nothing else.
  std::error_code ignored;
  for (const std::string& path : options.reports_read) {
    if (!fs::equivalent(path == "-" ? "/dev/stdin" : path, options.report, ignored)) protect_configuration(path);
  }
  for (const std::string& path : {options.data, options.eval_data}) {
    protect_input(path, "the samples");
    protect_inputs_below(path, "the samples", may_be_a_sample);
  }
  for (const std::string& text : options.inputs.constants) protect_input(after_equals(text), "the file of --input");
  protect_input(options.images.preprocess, "the preprocessor's settings");
  protect_export_files(options.model);
  // Children open these.
  protect_input(options.runtime.library, "the runtime");
  protect_input(after_equals(options.runtime.provider), "the provider");
  const auto protect_command = [](const std::string& command, const char* role) {
    std::string program, script;
    std::istringstream(command) >> program >> script;
    for (const std::string& path : {program, script}) protect_input(path, role);
  };
  protect_command(options.metric_command, "the metric command");
  protect_command(options.runtime.runner, "the runner");
}

void claim_named_outputs(const Options& options) {
  claim_plain_file("the output", options.output, object_to_originals);
  claim_file("the page", options.html);
  claim_file("the JUnit file", options.junit);
  claim_file("the recipe", options.save_config);
  if (options.calibrate) claim_file("the statistics", options.stats);
  if (options.report != "-") claim_file("the report", options.report);
  const std::array paths = {options.output,      options.html,  options.junit,
                            options.save_config, options.stats, options.report};
  for (const std::string& file : paths) {
    for (const std::string& path : paths) {
      if (!file.empty() && !path.empty() &&
          fs::absolute(path).lexically_normal().string().starts_with(fs::absolute(file).lexically_normal().string() +
                                                                     '/'))
        throw InputError(quote(file), " can't be both a file and the folder of ", quote(path));
    }
  }
}

void claim_file(const std::string& role, const std::string& path) {
  claim_plain_file(role, path, object_to_models_and_their_data);
}

}  // namespace mpconvert
