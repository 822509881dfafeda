// A saved model's files, cut so that each weight is a piece of its own. Two models that share a weight share a piece.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/mapped_file.h"

namespace mpconvert {

struct FileInPieces {
  std::string location;  // of external data, as the model gives it; empty for the model's own file
  std::shared_ptr<const MappedFile> file;
  std::vector<std::string_view> pieces;  // all of its bytes, in order
};

// An InputError if a file can't be read, or is no model.
std::vector<FileInPieces> cut_at_weights(const std::string& model_path);

}  // namespace mpconvert
