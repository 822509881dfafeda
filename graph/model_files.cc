#include "graph/model_files.h"

#include <algorithm>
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

constexpr std::string_view kHashedEnding = ".????????????????.data";

}  // namespace

std::string numbered_data_name(const std::string& model, size_t number) {
  return number == 0 ? model + "_data" : cat(model, "_data_", number);
}

bool is_numbered_data_name(std::string_view name, std::string_view model) {
  const std::string first = cat(model, "_data");
  return name == first || (name.starts_with(first + '_') && name.size() > first.size() + 1 &&
                           name.find_first_not_of("0123456789", first.size() + 1) == std::string_view::npos);
}

std::string hashed_data_name(const std::string& name, const std::string& sha256) {
  return cat(name, '.', sha256.substr(0, std::ranges::count(kHashedEnding, '?')), ".data");
}

NeededData needed_data(const std::string& folder) {
  NeededData needed;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (lower_case(name).find(".onnx") == std::string::npos) continue;
    for (const std::string& location : peek_data_locations(entry->path())) {
      needed[fs::weakly_canonical(data_file_path(entry->path(), location), ignored)].push_back(name);
    }
  }
  return needed;
}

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
  if (!is_our_model(path)) return {};
  const std::string name = fs::path(path).filename();
  std::set<std::string> files;
  for (const std::string& location : peek_data_locations(path)) {
    const bool is_hashed = matches_glob(cat('*', kHashedEnding), location);
    const std::string stem = location.substr(0, location.size() - (is_hashed ? kHashedEnding.size() : 0));
    const bool is_numbered = is_numbered_data_name(stem, name);
    if (is_numbered) files.insert(folder_holding(path) / stem);
    if (is_hashed && (is_numbered || stem == name)) files.insert(folder_holding(path) / location);
  }
  return {files.begin(), files.end()};
}

std::string with_data_moved(const std::string& path, const std::map<std::string, std::string>& moves) {
  const auto move = [&](std::string_view tensor) {
    wire::Rope out;
    for (std::string_view rest = tensor; !rest.empty();) {
      const wire::Field field = wire::take_field(rest);
      onnx::StringStringEntryProto entry;
      if (field.number != wire::kExternalDataField || !entry.ParseFromString(field.payload) ||
          entry.key() != "location" || !moves.contains(entry.value())) {
        out.append(field.whole);
        continue;
      }
      entry.set_value(moves.at(entry.value()));
      out.append(std::string_view(wire::field_header(field.number, entry.ByteSizeLong()) + entry.SerializeAsString()));
    }
    return out;
  };
  std::string moved;
  wire::rewrite_tensors(MappedFile::peek(path)->bytes(), move).stream([&](std::string_view bytes) { moved += bytes; });
  return moved;
}

std::string model_that_needs(const std::string& path) {
  std::error_code ignored;
  const std::vector<std::string> models = needed_data(folder_holding(path))[fs::canonical(path, ignored)];
  return models.empty() ? "" : models[0];
}

void remove_unless_needed(const std::vector<std::string>& paths) {
  std::map<fs::path, NeededData> needed;
  std::error_code ignored;
  for (const std::string& path : paths) {
    const auto [folder, is_new] = needed.try_emplace(folder_holding(path));
    if (is_new) folder->second = needed_data(folder->first);
    if (!folder->second.contains(fs::canonical(path, ignored)) && !is_protected_input(path)) fs::remove(path, ignored);
  }
}

}  // namespace mpconvert
