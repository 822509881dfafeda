// Where a detector's outputs hold its boxes, scores and classes, and how to read them.
#pragma once

#include <memory>
#include <optional>

#include "core/tensor.h"
#include "data/box.h"
#include "data/output_meaning.h"

namespace mpconvert {

// Neighbouring columns of an output whose rows are candidates.
struct Columns {
  size_t output = 0;
  int64_t width = 1;  // of the whole output
  int64_t first = 0, count = 1;
  bool is_transposed = false;  // [columns, rows]
};

struct Detector {
  enum class Activation : uint8_t { none, sigmoid, softmax };

  std::string input;  // of pictures
  bool channels_last = false;
  Columns boxes, scores;           // one score, or one for each class
  std::optional<Columns> classes;  // beside one score
  std::optional<Columns> objectness, picture_index;
  Activation activation = Activation::none;
  int64_t background = -1;  // among the scores
  BoxFormat format = BoxFormat::xyxy;
  bool in_pixels = false;       // else in fractions of the input
  bool needs_nms = false;       // neighbouring rows find the same object
  bool has_fixed_rows = false;  // a row means the same place or query in every run
  bool is_labelled = false;     // the user's labels are the truth, though some samples may have none

  bool reads(size_t output) const {
    return boxes.output == output || scores.output == output || (classes && classes->output == output);
  }
};

// One sample of a detector. Boxes are in fractions of the model's input.
struct Scene {
  struct Shot {
    std::string file;
    Box frame = kWholeFrame;  // where the picture lies
    std::optional<std::vector<LabelledObject>> objects;
  };
  std::shared_ptr<const Detector> detector;
  std::vector<Shot> pictures;
};

// The shape of a batch of pictures.
struct PictureBatch {
  int64_t count = 1, height = 1, width = 1;

  static PictureBatch of(const Detector& detector, const Feed& feed);
};

struct Detection {
  Box box;
  double score = 0;
  int64_t category = 0, row = 0;
};

// All that a model proposes for one picture, each row with its best class.
class Proposals {
 public:
  // `outputs` are fp32. There are no rows if they lack the detector's shapes. The first two must outlive this.
  Proposals(const Detector& detector, const std::vector<Tensor>& outputs, const PictureBatch& batch, int64_t picture);

  const std::vector<Detection>& rows() const { return rows_; }
  // The probability that the row gives to this class.
  double score(const Detection& row, int64_t category) const;
  // What a user's program would keep, the best first.
  std::vector<Detection> detections() const;
  // The position of an element in its output.
  int64_t index(const Columns& columns, int64_t row, int64_t column) const;

 private:
  float at(const Columns& columns, int64_t row, int64_t column = 0) const;
  Box box_at(int64_t row, const PictureBatch& batch) const;
  double probability(int64_t row, int64_t column) const;

  const Detector& detector_;
  const std::vector<Tensor>& outputs_;
  int64_t picture_, count_ = 0;
  std::vector<double> normalizers_;  // the logarithm of each softmax's sum
  std::vector<Detection> rows_;
};

}  // namespace mpconvert
