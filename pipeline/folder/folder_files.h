// The files of an exported folder, and the folder that is written in its likeness.
#pragma once

#include <string>
#include <vector>

#include "core/interrupts.h"

namespace mpconvert {

// Paths within the folder.
struct FolderFiles {
  std::vector<std::string> models;    // in the order to convert them: a decoder after the models that feed it
  std::vector<uint64_t> model_bytes;  // with their external data
  std::vector<std::string> variants;  // earlier conversions of those, such as transformers.js's model_q4.onnx
  std::vector<std::string> others;    // all that is copied: the variants too, but not the models' external data
};

bool lies_within(const std::string& path, const std::string& folder);

// Follows links, and leaves out hidden folders. An InputError if there is no model.
FolderFiles list_folder(const std::string& folder);

// A folder that appears whole, on commit(), or not at all.
class StagedCopy {
 public:
  // An InputError if `target` and `source` overlap, or `target` holds files that replacing it would lose.
  StagedCopy(std::string source, std::string target, const FolderFiles& files);

  // Where to write this file. Its folder is made.
  std::string path_of(const std::string& file) const;
  void copy(const std::string& file) const;
  void commit();

 private:
  std::string source_, target_;
  TemporaryPath staged_;
};

}  // namespace mpconvert
