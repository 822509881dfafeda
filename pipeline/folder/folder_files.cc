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

bool is_data_name_of(const std::vector<std::string>& models, const std::string& name) {
  return std::ranges::any_of(models, [&](const std::string& model) { return is_numbered_data_name(name, model); });
}

// A copied model may share its data with one that is converted, or keep it where the listing does not go.
void add_data_of_copies(FolderFiles& files) {
  const std::vector<std::string> written = files.written();
  std::error_code ignored;
  for (const auto& [name, source] : std::map(files.copies)) {
    if (lower_case(name).find(".onnx") == std::string::npos) continue;
    size_t number = 0;
    for (const std::string& location : peek_data_locations(source)) {
      const fs::path within = fs::path(location).lexically_normal();
      const std::string data = data_file_path(source, location);
      if (within.empty() || within.is_absolute() || *within.begin() == ".." || !fs::is_regular_file(data, ignored))
        continue;
      std::string copy = fs::path(name).parent_path() / within;
      if (is_data_name_of(written, copy)) {
        while (files.copies.contains(numbered_data_name(name, number))) ++number;
        copy = numbered_data_name(name, number);
        files.moved_data[name][location] = fs::path(copy).filename();
      }
      files.copies.emplace(copy, data);
    }
  }
}

}  // namespace

std::vector<std::string> FolderFiles::written() const {
  std::vector<std::string> names = models;
  for (const auto& [variant, model] : replaced) names.push_back(variant);
  return names;
}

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

FolderFiles list_folder(const std::string& folder, const std::string& report, const std::vector<std::string>& tags,
                        const std::set<std::string>& kept) {
  const std::vector<std::string> names = protect_folder(folder, report);
  const std::set<std::string> all(names.begin(), names.end());
  FolderFiles files;
  std::set<fs::path> old_data;
  std::map<std::string, uint64_t> bytes;
  for (const std::string& name : names) {
    if (!is_model(name) || is_variant(name, all) || kept.contains(name)) continue;
    files.models.push_back(name);
    const Model model = load_model(cat(folder, '/', name));
    for (const auto& file : model.files) {
      old_data.insert(real_path(file->path()));
      bytes[name] += file->bytes().size();
    }
    for (const std::string& tag : tags) {
      const std::string variant = cat(fs::path(name).replace_extension().string(), '_', tag, ".onnx");
      if (!all.contains(variant) || !is_variant(variant, all)) continue;
      files.replaced[variant] = name;
      const std::string path = cat(folder, '/', variant);
      for (const std::string& location : peek_data_locations(path))
        old_data.insert(real_path(data_file_path(path, location)));
    }
  }
  if (files.models.empty()) throw InputError(quote(folder), " holds no .onnx file");
  const std::vector<std::string> written = files.written();
  for (const std::string& name : names) {
    const bool is_replaced =
        is_model(name) ? std::ranges::count(written, name) > 0
                       : old_data.contains(real_path(fs::path(folder) / name)) || is_data_name_of(written, name);
    if (is_replaced) continue;
    files.copies[name] = cat(folder, '/', name);
    if (is_model(name) && is_variant(name, all)) files.variants.push_back(name);
  }
  add_data_of_copies(files);
  std::ranges::stable_partition(files.models,
                                [](const std::string& name) { return name.find("decoder") == std::string::npos; });
  for (const std::string& name : files.models) files.model_bytes.push_back(bytes[name]);
  return files;
}

}  // namespace mpconvert
