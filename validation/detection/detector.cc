#include "validation/detection/detector.h"

#include <algorithm>
#include <cmath>

namespace mpconvert {
namespace {

// Ultralytics' defaults for validation: conf, iou and max_det.
constexpr double kLeastNmsScore = 0.001, kNmsOverlap = 0.7;
constexpr size_t kMostAfterNms = 300;

}  // namespace

PictureBatch PictureBatch::of(const Detector& detector, const Feed& feed) {
  const Tensor& pictures = feed.at(detector.input);
  const int64_t last = detector.channels_last ? -2 : -1;
  return {pictures.rank() > 3 ? pictures.dim(0) : 1, pictures.dim(last - 1), pictures.dim(last)};
}

Proposals::Proposals(const Detector& detector, const std::vector<Tensor>& outputs, const PictureBatch& batch,
                     int64_t picture)
    : detector_(detector), outputs_(outputs), picture_(detector.picture_index ? 0 : picture) {
  const int64_t lists = detector.picture_index ? 1 : batch.count;
  const int64_t count = outputs[detector.boxes.output].size() / detector.boxes.width / lists;
  for (const Columns& columns : {detector.boxes, detector.scores, detector.classes.value_or(detector.boxes)}) {
    const Tensor& output = outputs[columns.output];
    if (output.dtype() != DType::fp32 || output.size() != lists * count * columns.width) return;
  }
  count_ = count;
  for (int64_t row = 0; row < count; ++row) {
    int64_t best = detector.background == 0;
    for (int64_t column = best + 1; column < detector.scores.count; ++column) {
      if (column != detector.background && at(detector.scores, row, column) > at(detector.scores, row, best))
        best = column;
    }
    if (detector.activation == Detector::Activation::softmax) {
      const double top = std::max(at(detector.scores, row, best), at(detector.scores, row, detector.background));
      double sum = 0;
      for (int64_t column = 0; column < detector.scores.count; ++column)
        sum += std::exp(at(detector.scores, row, column) - top);
      normalizers_.push_back(top + std::log(sum));
    }
    Detection found{box_at(row, batch), probability(row, best), best, row};
    if (detector.classes) found.category = std::llround(at(*detector.classes, row));
    const bool is_its = !detector.picture_index || std::llround(at(*detector.picture_index, row)) == picture;
    if (!is_its || !std::isfinite(found.score) || !std::isfinite(found.box.area())) found = {.row = row};
    rows_.push_back(found);
  }
}

int64_t Proposals::index(const Columns& columns, int64_t row, int64_t column) const {
  column += columns.first;
  return (picture_ * count_ * columns.width) +
         (columns.is_transposed ? (column * count_) + row : (row * columns.width) + column);
}

float Proposals::at(const Columns& columns, int64_t row, int64_t column) const {
  return outputs_[columns.output].data<float>()[index(columns, row, column)];
}

Box Proposals::box_at(int64_t row, const PictureBatch& batch) const {
  const double a = at(detector_.boxes, row, 0), b = at(detector_.boxes, row, 1), c = at(detector_.boxes, row, 2),
               d = at(detector_.boxes, row, 3);
  const Box box = detector_.format == BoxFormat::cxcywh ? Box::around(a, b, c, d)
                  : detector_.format == BoxFormat::xywh ? Box{a, b, a + c, b + d}
                  : detector_.format == BoxFormat::yxyx ? Box{b, a, d, c}
                                                        : Box{a, b, c, d};
  if (!detector_.in_pixels) return box;
  return box.within({0, 0, 1 / static_cast<double>(batch.width), 1 / static_cast<double>(batch.height)});
}

double Proposals::probability(int64_t row, int64_t column) const {
  const double value = at(detector_.scores, row, column);
  if (detector_.activation == Detector::Activation::softmax) return std::exp(value - normalizers_[row]);
  if (detector_.activation == Detector::Activation::sigmoid) return 1 / (1 + std::exp(-value));
  return detector_.objectness ? value * at(*detector_.objectness, row) : value;
}

double Proposals::score(const Detection& row, int64_t category) const {
  if (category == row.category) return row.score;
  return detector_.classes || row.score == 0 ? 0 : probability(row.row, category);
}

std::vector<Detection> Proposals::detections() const {
  std::vector<Detection> sorted, kept;
  // Padding has a score of 0 or less.
  std::ranges::copy_if(rows_, std::back_inserter(sorted),
                       [&](const Detection& row) { return row.score > (detector_.needs_nms ? kLeastNmsScore : 0); });
  std::ranges::stable_sort(sorted, std::greater(), &Detection::score);
  if (!detector_.needs_nms) return sorted;
  for (const Detection& row : sorted) {
    const auto suppresses = [&](const Detection& better) {
      return better.category == row.category && better.box.iou(row.box) > kNmsOverlap;
    };
    if (std::ranges::none_of(kept, suppresses)) kept.push_back(row);
    if (kept.size() == kMostAfterNms) break;
  }
  return kept;
}

}  // namespace mpconvert
