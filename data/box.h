// Boxes in pictures, and where a picture lies in a model's input.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace mpconvert {

struct Box {
  double left = 0, top = 0, right = 0, bottom = 0;

  static Box around(double x, double y, double width, double height) {
    return {x - (width / 2), y - (height / 2), x + (width / 2), y + (height / 2)};
  }
  double width() const { return right - left; }
  double height() const { return bottom - top; }
  double area() const { return width() * height(); }
  double overlap(const Box& other) const {
    return std::max(std::min(right, other.right) - std::max(left, other.left), 0.0) *
           std::max(std::min(bottom, other.bottom) - std::max(top, other.top), 0.0);
  }
  // Intersection over union.
  double iou(const Box& other) const {
    const double common = overlap(other);
    return common > 0 ? common / (area() + other.area() - common) : 0;
  }
  // From fractions of `frame` to the units that the frame is in.
  Box within(const Box& frame) const {
    return {frame.left + (left * frame.width()), frame.top + (top * frame.height()),
            frame.left + (right * frame.width()), frame.top + (bottom * frame.height())};
  }
};

inline constexpr Box kWholeFrame{0, 0, 1, 1};

struct LabelledObject {
  Box box;
  int64_t category = 0;
  bool is_crowd = false;         // COCO's: any number of detections inside it count for nothing
  bool is_ignored = false;       // to find it or not counts for nothing
  std::vector<Box> other_boxes;  // that are as right as the first
};

}  // namespace mpconvert
