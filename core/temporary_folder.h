#pragma once

#include "core/interrupts.h"

namespace mpconvert {

// A private folder under TMPDIR, removed with its files when this is destroyed or the process is interrupted.
class TemporaryFolder {
 public:
  // A SystemError if it can't be made.
  TemporaryFolder();
  const std::string& path() const { return folder_.path(); }
  std::string path_of(const std::string& name) const { return folder_.path() + '/' + name; }

 private:
  TemporaryPath folder_;
};

}  // namespace mpconvert
