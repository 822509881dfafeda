// What the ONNX files on the disk say of themselves, without loading them. Looking makes no file an input of the run.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mpconvert {

// Where a model's external data of this `location` lies.
std::string data_file_path(const std::string& model_path, const std::string& location);

// model.onnx_data, model.onnx_data_1...: the names that Optimum and transformers.js fetch.
std::string numbered_data_name(const std::string& model, size_t number);
bool is_numbered_data_name(std::string_view name, std::string_view model);
// NAME.HASH.data, for contents of this SHA-256.
std::string hashed_data_name(const std::string& name, const std::string& sha256);

// Nothing if there is no ONNX model at the path.
std::optional<std::map<std::string, std::string>> peek_metadata(const std::string& path);
// Whether there is a model that mpconvert wrote.
bool is_our_model(const std::string& path);
// Such a model's "pass", "fail" or "not_validated"; else empty.
std::string verdict_of_model(const std::string& path);

// Each location of the model's external data, once. None if it is no model.
std::vector<std::string> peek_data_locations(const std::string& path);
// The paths of those that were written with the model at this path, and are named after it. While it reads
// model.onnx_data.HASH.data, model.onnx_data is being replaced, and is its own too.
std::vector<std::string> own_data_files(const std::string& path);
// The model's file, with each location of its external data changed as `moves` says.
std::string with_data_moved(const std::string& path, const std::map<std::string, std::string>& moves);

// For the real path of each data file, the names of the models in `folder` that need it. model.onnx.bak counts too.
using NeededData = std::map<std::string, std::vector<std::string>>;
NeededData needed_data(const std::string& folder);
// A model in the same folder whose external data this file is. Empty if there is none.
std::string model_that_needs(const std::string& path);
// Removes those of the files that no model beside them needs, such as a copy of their own, and this run has not read.
void remove_unless_needed(const std::vector<std::string>& paths);

}  // namespace mpconvert
