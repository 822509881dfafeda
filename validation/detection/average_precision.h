// COCO's mAP of boxes, as pycocotools computes it: IoU from 0.5 to 0.95, all sizes, 100 detections, 101 recalls.
#pragma once

#include <map>
#include <span>

#include "validation/detection/detector.h"

namespace mpconvert {

// One picture's detections, held against its objects.
struct GradedPicture {
  struct Grade {
    double score;
    int64_t category;
    uint16_t hits = 0, ignored = 0;  // a bit for each IoU threshold
  };
  std::vector<Grade> grades;
  std::vector<int64_t> objects;  // the category of each that counts
};

// `detections` are in falling order of score.
GradedPicture grade_detections(const std::vector<Detection>& detections, const std::vector<LabelledObject>& objects);

class AveragePrecision {
 public:
  explicit AveragePrecision(const std::vector<const GradedPicture*>& pictures);

  // From 0 to 100, with each picture counted `weights` times, or once. 0 if there are no objects.
  double points(std::span<const int> weights = {}) const;

 private:
  struct Category {
    std::vector<std::pair<GradedPicture::Grade, size_t>> grades;  // the best first, each with its picture
    std::vector<size_t> objects;                                  // the picture of each
  };
  std::map<int64_t, Category> categories_;
};

}  // namespace mpconvert
