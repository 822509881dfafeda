// The folder that is written in an exported folder's likeness.
#pragma once

#include "core/staged_folder.h"
#include "pipeline/folder/folder_files.h"

namespace mpconvert {

// The metadata of a result's first model that lists its files. By it, a later run tells them from the user's.
inline constexpr const char* kManifestKey = "mpconvert.files";

// Replaces an earlier result in the target, and leaves all else there as it is.
class ResultFolder {
 public:
  // Stages the copies. An InputError if a file would be overwritten that is no part of an earlier result.
  ResultFolder(std::string target, FolderFiles files);

  // Where to write this converted model.
  std::string prepare(const std::string& model) const { return staged_.prepare(model); }
  std::string manifest() const;
  // Whether the target holds a result with a model that passed and none that missed.
  bool holds_a_pass() const;
  void commit() const;

 private:
  // For each name, the digest of a copy's contents, or a mark that it is a converted model.
  using Manifest = std::map<std::string, std::string>;

  Manifest earlier_manifest() const;
  Objection object_to_others(const Manifest& earlier) const;

  std::string target_;
  FolderFiles files_;
  StagedFolder staged_;
  Manifest manifest_;
};

}  // namespace mpconvert
