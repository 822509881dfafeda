// What the ONNX files on the disk say of themselves, without loading them. Looking makes no file an input of the run.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mpconvert {

// Where a model's external data of this `location` lies.
std::string data_file_path(const std::string& model_path, const std::string& location);

// Nothing if there is no ONNX model at the path.
std::optional<std::map<std::string, std::string>> peek_metadata(const std::string& path);
// Whether there is a model that mpconvert wrote.
bool is_our_model(const std::string& path);
// Such a model's "pass", "fail" or "not_validated"; else empty.
std::string verdict_of_model(const std::string& path);

// Each location of the model's external data, once. None if it is no model.
std::vector<std::string> peek_data_locations(const std::string& path);
// The paths of those that were written with the model at this path, and are named after it.
std::vector<std::string> own_data_files(const std::string& path);

// A model in the same folder whose external data this file is. Empty if there is none.
std::string model_that_needs(const std::string& path);
// Removes those of the files that no model beside them needs, such as a copy of their own, and this run has not read.
void remove_unless_needed(const std::vector<std::string>& paths);

}  // namespace mpconvert
