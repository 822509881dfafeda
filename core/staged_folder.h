#pragma once

#include <string>
#include <vector>

#include "core/file_guard.h"
#include "core/interrupts.h"

namespace mpconvert {

// Files that wait in a hidden folder until all are written, and then move into the target. A target that exists stays
// the same folder, with its permissions and its other files. Names are paths within it.
class StagedFolder {
 public:
  // An InputError if `target` is no folder.
  explicit StagedFolder(std::string target);

  const std::string& path() const { return hidden_.path(); }
  std::string target_of(const std::string& name) const { return target_ + '/' + name; }
  // Where to write this file, so that it gets the permissions of the one that it replaces.
  std::string prepare(const std::string& name) const;
  // As claim_output(). Also an InputError if a folder is in the file's way, or a file or link in its folder's.
  void claim(const std::string& name, const Objection& objection) const;
  // Claims all of `names`, and only then moves them, in order.
  void commit(const std::vector<std::string>& names, const Objection& objection) const;

 private:
  void check(const std::error_code& error) const;

  std::string target_;
  TemporaryPath hidden_;
};

}  // namespace mpconvert
