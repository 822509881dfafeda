// The files of an exported folder.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace mpconvert {

// Names are paths within the folder.
struct FolderFiles {
  std::vector<std::string> models;    // in the order to convert them: a decoder after the models that feed it
  std::vector<uint64_t> model_bytes;  // with their external data
  std::vector<std::string> variants;  // earlier conversions of other types, such as transformers.js's model_q4.onnx
  // Those of the type that is written, each with the model whose conversion replaces it.
  std::map<std::string, std::string> replaced;
  // The path to copy each other name from. The variants and their data are among them; the models' own data is not.
  std::map<std::string, std::string> copies;
  // New locations for the data of a copied model, where a converted model's data may need the name.
  std::map<std::string, std::map<std::string, std::string>> moved_data;

  // The models and the variants that they replace.
  std::vector<std::string> written() const;
};

// Follows links, and leaves out hidden folders and an earlier `report`. All that it lists is an input of the run.
// Variants with one of the `tags` are replaced, and the models in `kept` copied. An InputError if there is no model.
FolderFiles list_folder(const std::string& folder, const std::string& report, const std::vector<std::string>& tags = {},
                        const std::set<std::string>& kept = {});

// The part of that which marks a folder's files as inputs. Gives their names.
std::vector<std::string> protect_folder(const std::string& folder, const std::string& report);

}  // namespace mpconvert
