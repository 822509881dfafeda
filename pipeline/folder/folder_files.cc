#include "pipeline/folder/folder_files.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <set>

#include "core/atomic_file.h"
#include "core/error.h"
#include "core/mapped_file.h"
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

void list_files(const fs::path& root, const std::string& prefix, int depth, bool with_hidden,
                std::vector<std::string>& files) {
  if (depth > kMaxDepth)
    throw InputError(quote(root.string()), " has folders nested deeper than the limit of ", kMaxDepth);
  std::error_code error, ignored;
  for (fs::directory_iterator entry(root / prefix, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (!entry->is_directory(ignored)) {
      files.push_back(prefix + name);
    } else if (with_hidden || !name.starts_with('.')) {
      list_files(root, cat(prefix, name, '/'), depth + 1, with_hidden, files);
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

void check_replaceable(const std::string& target, const FolderFiles& files) {
  std::error_code ignored;
  if (!fs::exists(target, ignored)) return;
  if (!fs::is_directory(target, ignored))
    throw InputError("-o ", quote(target), " is a file; a folder converts to a folder");
  std::vector<std::string> present;
  list_files(target, "", 0, true, present);
  const std::set<std::string> copied(files.others.begin(), files.others.end());
  for (const std::string& file : present) {
    const auto is_part_of = [&](const std::string& model) {
      return file == model || (file.starts_with(model + '.') && file.ends_with(".data"));
    };
    if (copied.contains(file) || std::ranges::any_of(files.models, is_part_of)) continue;
    throw InputError("-o ", quote(target), " holds ", quote(file),
                     ", which would be lost; name a new folder, or empty it");
  }
}

}  // namespace

bool lies_within(const std::string& path, const std::string& folder) {
  const fs::path inner = real_path(path), outer = real_path(folder);
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

FolderFiles list_folder(const std::string& folder) {
  std::vector<std::string> names;
  list_files(folder, "", 0, false, names);
  std::ranges::sort(names, natural_less);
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
    if (is_model(name) ? is_variant(name, all) : !is_replaced) files.others.push_back(name);
  }
  std::ranges::stable_partition(files.models,
                                [](const std::string& name) { return name.find("decoder") == std::string::npos; });
  for (const std::string& name : files.models) files.model_bytes.push_back(bytes[name]);
  return files;
}

StagedCopy::StagedCopy(std::string source, std::string target, const FolderFiles& files)
    : source_(std::move(source)),
      target_(real_path(target).string()),
      staged_(real_path(target).parent_path().string() + '/') {
  if (lies_within(target_, source_) || lies_within(source_, target_)) {
    throw InputError("-o ", quote(target), " and the model's folder ", quote(source_), " must lie apart");
  }
  check_replaceable(target, files);
  std::error_code error;
  if (!fs::is_directory(fs::path(target_).parent_path(), error)) {
    throw InputError("-o ", quote(target), ": there is no folder ", quote(fs::path(target).parent_path().string()));
  }
  if (!fs::create_directory(staged_.path(), error))
    throw SystemError("can't write ", quote(target), ": ", error.message());
}

std::string StagedCopy::path_of(const std::string& file) const {
  const fs::path path = fs::path(staged_.path()) / file;
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) throw SystemError("can't write ", quote(target_), ": ", error.message());
  return path.string();
}

void StagedCopy::copy(const std::string& file) const {
  constexpr size_t kChunk = size_t{1} << 24;
  const auto source = MappedFile::open(cat(source_, '/', file));
  AtomicFile copied(path_of(file));
  for (size_t start = 0; start < source->bytes().size(); start += kChunk) {
    const std::string_view chunk = source->bytes().substr(start, kChunk);
    copied.write(chunk);
    source->release(start, chunk.size());
  }
  copied.commit();
}

// The earlier folder ends up at the staged path, and is removed with it.
void StagedCopy::commit() {
  const char *staged = staged_.path().c_str(), *target = target_.c_str();
  const CommitScope scope(target_);
  if (std::rename(staged, target) != 0 && renameat2(AT_FDCWD, staged, AT_FDCWD, target, RENAME_EXCHANGE) != 0) {
    // Some file systems, such as NFS, can't exchange.
    const TemporaryPath earlier(fs::path(target_).parent_path().string() + '/');
    if (std::rename(target, earlier.path().c_str()) != 0 || std::rename(staged, target) != 0) {
      const int cause = errno;
      std::rename(earlier.path().c_str(), target);
      throw SystemError("can't write ", quote(target_), ": ", std::strerror(cause));
    }
  }
  sync_folder(fs::path(target_).parent_path().string());
}

}  // namespace mpconvert
