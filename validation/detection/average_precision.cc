#include "validation/detection/average_precision.h"

#include <algorithm>

namespace mpconvert {
namespace {

// pycocotools' Params. maxDets holds for each category of a picture.
constexpr int kIouSteps = 10, kRecallSteps = 101, kMostDetections = 100;
constexpr double kLeastIou = 0.5, kMostIou = 0.95;

bool counts_for_nothing(const LabelledObject& object) { return object.is_crowd || object.is_ignored; }

// `curve` has the recall and the precision after each hit.
double interpolated_precision(const std::vector<std::pair<double, double>>& curve) {
  double sum = 0, best = 0;
  auto point = curve.rbegin();
  for (int step = kRecallSteps - 1; step >= 0; --step) {
    for (; point != curve.rend() && point->first >= step * (1.0 / (kRecallSteps - 1)); ++point)
      best = std::max(best, point->second);
    sum += best;
  }
  return sum / kRecallSteps;
}

}  // namespace

GradedPicture grade_detections(const std::vector<Detection>& detections, const std::vector<LabelledObject>& objects) {
  GradedPicture graded;
  for (const LabelledObject& object : objects) {
    if (!counts_for_nothing(object)) graded.objects.push_back(object.category);
  }
  std::vector<uint16_t> taken(objects.size());
  std::map<int64_t, int> counts;
  for (const Detection& detection : detections) {
    if (++counts[detection.category] > kMostDetections) continue;
    // An object that counts is preferred, then the larger overlap, then the later object.
    std::vector<std::tuple<bool, double, size_t>> near;
    for (size_t at = 0; at < objects.size(); ++at) {
      const LabelledObject& object = objects[at];
      if (object.category != detection.category) continue;
      double iou =
          object.is_crowd ? detection.box.overlap(object.box) / detection.box.area() : detection.box.iou(object.box);
      for (const Box& other : object.other_boxes) iou = std::max(iou, detection.box.iou(other));
      if (iou >= kLeastIou) near.emplace_back(!counts_for_nothing(object), iou, at);
    }
    std::ranges::sort(near, std::greater());
    GradedPicture::Grade& grade = graded.grades.emplace_back(detection.score, detection.category);
    for (int step = 0; step < kIouSteps; ++step) {
      const auto bit = static_cast<uint16_t>(1 << step);
      for (const auto& [does_count, iou, at] : near) {
        if (iou < kLeastIou + (step * ((kMostIou - kLeastIou) / (kIouSteps - 1))) || (taken[at] & bit)) continue;
        if (!objects[at].is_crowd) taken[at] |= bit;
        (does_count ? grade.hits : grade.ignored) |= bit;
        break;
      }
    }
  }
  return graded;
}

AveragePrecision::AveragePrecision(const std::vector<const GradedPicture*>& pictures) {
  for (size_t picture = 0; picture < pictures.size(); ++picture) {
    for (const int64_t category : pictures[picture]->objects) categories_[category].objects.push_back(picture);
  }
  for (size_t picture = 0; picture < pictures.size(); ++picture) {
    for (const GradedPicture::Grade& grade : pictures[picture]->grades) {
      if (categories_.contains(grade.category)) categories_[grade.category].grades.emplace_back(grade, picture);
    }
  }
  for (auto& [id, category] : categories_) {
    auto& grades = category.grades;
    std::ranges::stable_sort(grades, std::greater(), [](const auto& entry) { return entry.first.score; });
    // What follows the last hit changes nothing.
    while (!grades.empty() && grades.back().first.hits == 0) grades.pop_back();
  }
}

double AveragePrecision::points(std::span<const int> weights) const {
  const auto weight_of = [&](size_t picture) { return weights.empty() ? 1 : weights[picture]; };
  double sum = 0, curves = 0;
  std::vector<std::pair<double, double>> curve;
  for (const auto& [id, category] : categories_) {
    double objects = 0;
    for (const size_t picture : category.objects) objects += weight_of(picture);
    for (int step = 0; objects > 0 && step < kIouSteps; ++step, ++curves) {
      double hits = 0, all = 0;
      curve.clear();
      for (const auto& [grade, picture] : category.grades) {
        const int weight = weight_of(picture);
        if (weight == 0 || ((grade.ignored >> step) & 1)) continue;
        all += weight;
        if (((grade.hits >> step) & 1) == 0) continue;
        hits += weight;
        curve.emplace_back(hits / objects, hits / all);
      }
      sum += interpolated_precision(curve);
    }
  }
  return curves > 0 ? 100 * sum / curves : 0;
}

}  // namespace mpconvert
