#include "pipeline/folder/folder_files.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "core/error.h"
#include "core/file_guard.h"
#include "core/mapped_file.h"
#include "graph/model_files.h"
#include "graph/onnx_io.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

// Links that lead in a circle end at the depth.
constexpr size_t kMaxFiles = 100'000;
constexpr int kMaxDepth = 8;
// What transformers.js, Optimum and mpconvert add to a model's name.
constexpr std::string_view kVariantTags[] = {"quantized", "fp16", "bf16", "int8", "uint8", "int4",  "fp8",
                                             "nvfp4",     "q4",   "q8",   "bnb4", "q4f16", "qint8", "quint8"};

void list_files(const fs::path& root, const std::string& prefix, int depth, std::vector<std::string>& files) {
  if (depth > kMaxDepth)
    throw InputError(quote(root.string()), " has folders nested deeper than the limit of ", kMaxDepth);
  std::error_code error, ignored;
  for (fs::directory_iterator entry(root / prefix, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (!entry->is_directory(ignored)) {
      files.push_back(prefix + name);
    } else if (!name.starts_with('.')) {
      list_files(root, cat(prefix, name, '/'), depth + 1, files);
    }
    if (files.size() > kMaxFiles)
      throw InputError(quote(root.string()), " holds more than the limit of ", kMaxFiles, " files");
  }
  if (error) throw InputError("can't read ", quote((root / prefix).string()), ": ", error.message());
}

bool is_model(const std::string& file) {
  return lower_case(file).ends_with(".onnx") && !fs::path(file).filename().string().starts_with('.');
}

bool is_variant(const std::string& file, const std::set<std::string>& all) {
  for (size_t at = 0; (at = file.find_first_of("_.", at + 1)) != std::string::npos;) {
    const std::string_view tag = std::string_view(file).substr(at + 1, file.find_first_of("_.", at + 1) - at - 1);
    if (std::ranges::count(kVariantTags, tag) > 0 && all.contains(file.substr(0, at) + ".onnx")) return true;
  }
  return false;
}

fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

// A copied model may share its data with one that is converted, or keep it where the listing does not go.
void add_data_of_copies(std::map<std::string, std::string>& copies) {
  std::error_code ignored;
  for (const auto& [name, source] : std::map(copies)) {
    if (lower_case(name).find(".onnx") == std::string::npos) continue;
    for (const std::string& location : peek_data_locations(source)) {
      const fs::path within = fs::path(location).lexically_normal();
      const std::string data = data_file_path(source, location);
      if (within.empty() || within.is_absolute() || *within.begin() == ".." || !fs::is_regular_file(data, ignored))
        continue;
      copies.emplace(fs::path(name).parent_path() / within, data);
    }
  }
}

}  // namespace

std::vector<std::string> protect_folder(const std::string& folder, const std::string& report) {
  std::vector<std::string> names;
  list_files(folder, "", 0, names);
  std::ranges::sort(names, natural_less);
  std::erase_if(names, [&](const std::string& name) {
    return name.ends_with(".report.json") && real_path(fs::path(folder) / name) == real_path(report);
  });
  for (const std::string& name : names) protect_input(cat(folder, '/', name));
  return names;
}

FolderFiles list_folder(const std::string& folder, const std::string& report) {
  const std::vector<std::string> names = protect_folder(folder, report);
  const std::set<std::string> all(names.begin(), names.end());
  FolderFiles files;
  std::set<fs::path> replaced;
  std::map<std::string, uint64_t> bytes;
  for (const std::string& name : names) {
    if (!is_model(name)) continue;
    (is_variant(name, all) ? files.variants : files.models).push_back(name);
    if (is_variant(name, all)) continue;
    const Model model = load_model(cat(folder, '/', name));
    for (const auto& file : model.files) {
      replaced.insert(real_path(file->path()));
      bytes[name] += file->bytes().size();
    }
  }
  if (files.models.empty()) throw InputError(quote(folder), " holds no .onnx file");
  for (const std::string& name : names) {
    const bool is_replaced = replaced.contains(real_path(fs::path(folder) / name));
    if (is_model(name) ? is_variant(name, all) : !is_replaced) files.copies[name] = cat(folder, '/', name);
  }
  add_data_of_copies(files.copies);
  std::ranges::stable_partition(files.models,
                                [](const std::string& name) { return name.find("decoder") == std::string::npos; });
  for (const std::string& name : files.models) files.model_bytes.push_back(bytes[name]);
  return files;
}

}  // namespace mpconvert
