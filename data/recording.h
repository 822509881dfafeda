// What `mpconvert record` keeps of one model's calls. python/mpconvert/_recorder writes it; docs/recording.md has the
// format.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace mpconvert {

struct Recording {
  struct Call {
    int64_t number = 0, stream = 0;             // calls of one stream follow each other
    std::map<std::string, std::string> arrays;  // the path for each input
  };
  std::string folder;
  std::string model_path, fingerprint;  // the path is empty for a session that was made from bytes
  std::vector<std::string> outputs;
  std::map<std::string, std::pair<Shape, Shape>> sizes;  // for each input, the least and the most along each axis
  std::vector<std::string> carries;                      // OUTPUT=INPUT
  std::vector<Call> calls;                               // those that were kept; never empty
};

bool is_recording(const std::string& folder);
// An InputError if it is damaged.
Recording read_recording(const std::string& folder);

// For each model, the subfolder of `folder` that holds its calls, or an empty string. Empty if `folder` holds no
// recordings.
std::vector<std::string> match_recordings(const std::string& folder, const std::vector<std::string>& models);

}  // namespace mpconvert
