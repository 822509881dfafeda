#include "pipeline/folder/result_folder.h"

#include <filesystem>
#include <set>
#include <sstream>

#include "core/atomic_file.h"
#include "core/hash.h"
#include "core/mapped_file.h"
#include "core/percent_encoding.h"
#include "core/text.h"
#include "graph/model_files.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConvertedMark = "converted";

// Empty if there is no such file.
std::string digest_of(const std::string& path) {
  constexpr size_t kDigits = 16;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return "";
  Sha256 hash;
  hash.update(*MappedFile::peek(path));
  return hash.finish().substr(0, kDigits);
}

bool is_as_written(const std::string& path, const std::string& digest) {
  return digest == kConvertedMark ? is_our_model(path) : digest_of(path) == digest;
}

void copy_contents(const std::string& from, const std::string& to) {
  constexpr size_t kChunk = size_t{1} << 24;
  const auto source = MappedFile::open(from);
  AtomicFile copied(to);
  for (size_t start = 0; start < source->bytes().size(); start += kChunk) {
    const std::string_view chunk = source->bytes().substr(start, kChunk);
    copied.write(chunk);
    source->release(start, chunk.size());
  }
  copied.commit();
}

// A manifest is read from a file, and must not lead a deletion out of the folder.
bool is_plainly_within(const std::string& folder, const std::string& name) {
  std::error_code ignored;
  const fs::path path = fs::canonical(folder, ignored) / name;
  return fs::path(name).is_relative() && fs::canonical(path.parent_path(), ignored) == path.parent_path();
}

}  // namespace

ResultFolder::ResultFolder(std::string target, FolderFiles files)
    : target_(std::move(target)), files_(std::move(files)), staged_(target_) {
  const Objection objection = object_to_others(earlier_manifest());
  for (const std::string& name : files_.models) {
    staged_.claim(name, objection);
    manifest_[name] = kConvertedMark;
  }
  for (const auto& [name, source] : files_.copies) {
    manifest_[name] = digest_of(source);
    // An equal file stays, whoever put it there.
    if (is_as_written(staged_.target_of(name), manifest_[name])) {
      protect_input(staged_.target_of(name), "a file of the result");
    } else {
      staged_.claim(name, objection);
    }
  }
  for (const auto& [name, source] : files_.copies) copy_contents(source, staged_.prepare(name));
}

std::string ResultFolder::manifest() const {
  std::string text;
  for (const auto& [name, digest] : manifest_) text += cat(digest, ' ', percent_encode(name), '\n');
  return text;
}

ResultFolder::Manifest ResultFolder::earlier_manifest() const {
  Manifest earlier;
  for (const std::string& model : files_.models) {
    auto metadata = peek_metadata(staged_.target_of(model));
    std::istringstream lines(metadata ? (*metadata)[kManifestKey] : "");
    for (std::string digest, name; lines >> digest >> name;) earlier.emplace(percent_decode(name), digest);
  }
  for (const std::string& model : files_.models) earlier.emplace(model, kConvertedMark);
  std::erase_if(earlier, [&](const auto& entry) { return !is_plainly_within(target_, entry.first); });
  return earlier;
}

Objection ResultFolder::object_to_others(const Manifest& earlier) const {
  return [earlier = std::make_shared<Manifest>(earlier), start = target_.size() + 1](const std::string& path) {
    const auto entry = earlier->find(path.substr(start));
    if (entry != earlier->end() && is_as_written(path, entry->second)) return "";
    return "a file that mpconvert did not write, or that was changed since";
  };
}

bool ResultFolder::holds_a_pass() const {
  std::set<std::string> verdicts;
  for (const auto& [name, digest] : earlier_manifest()) {
    if (digest == kConvertedMark) verdicts.insert(verdict_of_model(staged_.target_of(name)));
  }
  return verdicts.contains("pass") && !verdicts.contains("fail");
}

void ResultFolder::commit() const {
  const CommitScope scope(target_);
  // A model moves after its data, so that it never lacks it.
  std::vector<std::string> names;
  for (const auto& [name, source] : files_.copies) {
    if (!is_as_written(staged_.target_of(name), manifest_.at(name))) names.push_back(name);
  }
  for (const std::string& model : files_.models) {
    for (const std::string& location : peek_data_locations(cat(staged_.path(), '/', model))) {
      const std::string name = fs::path(model).replace_filename(location);
      const std::string there = digest_of(staged_.target_of(name));
      const bool is_there = !there.empty() && there == digest_of(cat(staged_.path(), '/', name));
      if (!is_there && !files_.copies.contains(name)) names.push_back(name);
    }
  }
  names.insert(names.end(), files_.models.begin(), files_.models.end());

  const Manifest earlier = earlier_manifest();
  std::vector<std::string> stale_models, stale_files;
  for (const auto& [name, digest] : earlier) {
    const std::string path = staged_.target_of(name);
    if (digest == kConvertedMark) {
      for (const std::string& data : own_data_files(path)) stale_files.push_back(data);
    }
    if (!manifest_.contains(name) && is_as_written(path, digest))
      (peek_metadata(path) ? stale_models : stale_files).push_back(path);
  }
  staged_.commit(names, object_to_others(earlier));
  remove_unless_needed(stale_models);
  remove_unless_needed(stale_files);
}

}  // namespace mpconvert
