// The files of an exported folder.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace mpconvert {

// Names are paths within the folder.
struct FolderFiles {
  std::vector<std::string> models;    // in the order to convert them: a decoder after the models that feed it
  std::vector<uint64_t> model_bytes;  // with their external data
  std::vector<std::string> variants;  // earlier conversions of those, such as transformers.js's model_q4.onnx
  // The path to copy each other name from. The variants and their data are among them; the models' own data is not.
  std::map<std::string, std::string> copies;
};

// Follows links, and leaves out hidden folders and an earlier `report`. All that it lists is an input of the run.
// An InputError if there is no model.
FolderFiles list_folder(const std::string& folder, const std::string& report);

// The part of that which marks a folder's files as inputs. Gives their names.
std::vector<std::string> protect_folder(const std::string& folder, const std::string& report);

}  // namespace mpconvert
