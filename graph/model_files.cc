#include "graph/model_files.h"

#include <filesystem>
#include <set>

#include "core/error.h"
#include "core/file_guard.h"
#include "core/mapped_file.h"
#include "graph/proto.h"
#include "graph/wire.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<const MappedFile> peek_file(const std::string& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) ? MappedFile::peek(path) : nullptr;
}

fs::path folder_holding(const std::string& path) { return fs::absolute(path).parent_path(); }

// For the real path of each data file, a model in `folder` that needs it. model.onnx.bak counts too.
std::map<fs::path, std::string> needed_data(const fs::path& folder) {
  std::map<fs::path, std::string> needed;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (lower_case(name).find(".onnx") == std::string::npos) continue;
    for (const std::string& location : peek_data_locations(entry->path())) {
      needed[fs::weakly_canonical(data_file_path(entry->path(), location), ignored)] = name;
    }
  }
  return needed;
}

}  // namespace

std::string data_file_path(const std::string& model_path, const std::string& location) {
  std::error_code ignored;
  const fs::path beside = folder_holding(model_path) / location;
  // A link to the model alone leaves its data beside the real file.
  if (fs::exists(beside, ignored)) return beside;
  return fs::weakly_canonical(fs::absolute(model_path), ignored).parent_path() / location;
}

std::optional<std::map<std::string, std::string>> peek_metadata(const std::string& path) {
  const auto file = peek_file(path);
  std::map<std::string, std::string> metadata;
  bool has_graph = false;
  try {
    for (std::string_view rest = file ? file->bytes() : ""; !rest.empty();) {
      const wire::Field field = wire::take_field(rest);
      has_graph |= field.delimited && field.number == onnx::ModelProto::kGraphFieldNumber;
      onnx::StringStringEntryProto entry;
      if (field.number == onnx::ModelProto::kMetadataPropsFieldNumber && entry.ParseFromString(field.payload))
        metadata[entry.key()] = entry.value();
    }
  } catch (const InputError&) {
    return {};
  }
  return has_graph ? std::optional(metadata) : std::nullopt;
}

bool is_our_model(const std::string& path) { return !verdict_of_model(path).empty(); }

std::string verdict_of_model(const std::string& path) {
  auto metadata = peek_metadata(path);
  return metadata ? (*metadata)["mpconvert.verdict"] : "";
}

std::vector<std::string> peek_data_locations(const std::string& path) {
  std::set<std::string> locations;
  const auto collect = [&](std::string_view tensor) {
    for (std::string_view rest = tensor; !rest.empty();) {
      const wire::Field field = wire::take_field(rest);
      onnx::StringStringEntryProto entry;
      if (field.number == wire::kExternalDataField && entry.ParseFromString(field.payload) && entry.key() == "location")
        locations.insert(entry.value());
    }
    return wire::Rope();
  };
  try {
    if (const auto file = peek_file(path)) wire::rewrite_tensors(file->bytes(), collect);
  } catch (const InputError&) {
    return {};
  }
  return {locations.begin(), locations.end()};
}

std::vector<std::string> own_data_files(const std::string& path) {
  std::vector<std::string> files;
  if (!is_our_model(path)) return files;
  const std::string pattern = ".????????????????.data", name = fs::path(path).filename();
  for (const std::string& location : peek_data_locations(path)) {
    if (location.starts_with(name) && matches_glob(pattern, location.substr(name.size())))
      files.push_back(folder_holding(path) / location);
  }
  return files;
}

std::string model_that_needs(const std::string& path) {
  std::error_code ignored;
  return needed_data(folder_holding(path))[fs::canonical(path, ignored)];
}

void remove_unless_needed(const std::vector<std::string>& paths) {
  std::map<fs::path, std::map<fs::path, std::string>> needed;
  std::error_code ignored;
  for (const std::string& path : paths) {
    const auto [folder, is_new] = needed.try_emplace(folder_holding(path));
    if (is_new) folder->second = needed_data(folder->first);
    if (!folder->second.contains(fs::canonical(path, ignored)) && !is_protected_input(path)) fs::remove(path, ignored);
  }
}

}  // namespace mpconvert
