// libFuzzer targets for the parsers; --target=NAME picks one. Anything but an InputError is a finding.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "calibration/statistics_file.h"
#include "core/interrupts.h"
#include "core/log.h"
#include "core/text_file.h"
#include "data/hugging_face/model_folder.h"
#include "data/label_table.h"
#include "data/model_inputs.h"
#include "data/picture_recipe.h"
#include "data/sound/sound.h"
#include "data/stored_array.h"
#include "data/text/text_records.h"
#include "graph/edit.h"
#include "graph/onnx_io.h"
#include "graph/onnx_tools.h"
#include "options/config_file.h"
#include "options/option_table.h"

namespace mpconvert {
namespace {

// Larger arrays are valid, and only slow the search down.
constexpr int64_t kLargestRead = 1 << 20;

void read_arrays(const std::vector<ArrayEntry>& entries) {
  for (const ArrayEntry& entry : entries) {
    const StoredArray array = entry.open();
    const int64_t count = element_count(array.shape);
    if (count > kLargestRead) continue;
    array.read(count / 2, count - count / 2);
    array.load();
  }
}

void read_model(const std::string& path, std::string_view /*bytes*/) {
  Model model = load_model(path);
  verify(model, "loading");
  for (const Value* constant : model.graph->constants()) {
    if (constant->constant->size() <= kLargestRead) constant->constant->load().clone();
  }
  inline_functions(model);
  make_names_unique(model);
  check_nodes(model);
  infer_types(model);
  describe_inputs(model);
}

void read_statistics(const std::string& path, std::string_view /*bytes*/) {
  serialize_statistics(load_statistics(path));
  merge_statistics_files({path});
}

void read_configuration(const std::string& path, std::string_view /*bytes*/) {
  Options options = unset_options();
  apply_config_file(options, path);
  config_text(options);
}

void read_small_picture(const std::string& path, std::string_view /*bytes*/) {
  const Picture header = read_picture(path, Decode::size_only);
  if (header.height * header.width > kLargestRead) return;
  resized(read_picture(path, Decode::pixels), 5, 7, Interpolation::bicubic);
}

void read_preprocessor(const std::string& path, std::string_view /*bytes*/) {
  make_recipe({path}, {"x", ValueType::tensor(DType::fp32, {1, 3, 8, 8})});
}

void read_short_sound(const std::string& path, std::string_view /*bytes*/) {
  constexpr int64_t kRate = 16000;
  if (sound_length(path, kRate) <= kLargestRead) read_sound(path, kRate);
}

// The input stands for each of the folder's files.
void read_folder(const std::string& path, std::string_view /*bytes*/) {
  static const TemporaryPath links(std::filesystem::temp_directory_path().string() + '/');
  if (std::filesystem::create_directory(links.path())) {
    for (const char* name : {"config.json", "generation_config.json", "genai_config.json", "vocab.json"}) {
      std::filesystem::create_symlink(path, cat(links.path(), '/', name));
    }
  }
  const ModelFolder folder(links.path());
  ClassNames(folder.class_names()).find("a");
  folder.head_size();
  folder.max_positions();
  folder.has_architecture("ForCTC");
  folder.vocabulary();
  folder.generation_tokens();
}

using Target = void (*)(const std::string& path, std::string_view bytes);

const std::map<std::string, Target> kTargets{
    {"model", read_model},
    {"numpy", [](const std::string& path, std::string_view) { read_arrays(open_numpy(path)); }},
    {"safetensors", [](const std::string& path, std::string_view) { read_arrays(open_safetensors(path)); }},
    {"jsonl", [](const std::string&, std::string_view bytes) { read_arrays(parse_json_arrays(bytes)); }},
    {"labels", [](const std::string&, std::string_view bytes) { parse_label_table(bytes); }},
    {"table",
     [](const std::string&, std::string_view bytes) { parse_texts(decode_text(bytes), TextFormat::table, {}); }},
    {"chat", [](const std::string&, std::string_view bytes) { parse_texts(bytes, TextFormat::json_lines, {}); }},
    {"sound", read_short_sound},
    {"folder", read_folder},
    {"picture", read_small_picture},
    {"preprocessor", read_preprocessor},
    {"statistics", read_statistics},
    {"configuration", read_configuration},
};

Target target = nullptr;

}  // namespace
}  // namespace mpconvert

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  using namespace mpconvert;
  set_verbosity(Verbosity::quiet);
  for (const std::string_view argument : std::span(*argv, *argc)) {
    for (const auto& [name, function] : kTargets) {
      if (argument == "--target=" + name) target = function;
    }
  }
  if (target) return 0;
  for (const auto& [name, function] : kTargets) std::fprintf(stderr, "usage: --target=%s\n", name.c_str());
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size)) std::abort();
  try {
    mpconvert::target(mpconvert::cat("/proc/self/fd/", file), {reinterpret_cast<const char*>(data), size});
  } catch (const mpconvert::InputError&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
