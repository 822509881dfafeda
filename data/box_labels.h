// The objects in pictures, from COCO's JSON or a folder of YOLO's text files.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "data/box.h"

namespace mpconvert {

struct BoxLabels {
  std::map<std::string, std::vector<LabelledObject>> objects;  // by the picture's path, in fractions of the picture
  std::map<int64_t, std::string> categories;                   // with their names; empty for YOLO's
};

// Whether --labels names boxes rather than classes.
bool names_box_labels(const std::string& path);

// For each of `pictures`. An InputError that names the file and the place.
BoxLabels read_box_labels(const std::string& path, const std::vector<std::string>& pictures);

}  // namespace mpconvert
