#include "validation/detection/recognize.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/function_ref.h"
#include "data/signature.h"
#include "graph/traits.h"

namespace mpconvert {
namespace {

// Rows of final detections: where the box, the score, the class and the picture's index stand.
struct ListLayout {
  int64_t width, box, score, category, picture = -1;
};
constexpr ListLayout kListLayouts[] = {
    {6, 0, 4, 5},     // Ultralytics with NMS, YOLOv10
    {6, 2, 1, 0},     // PaddleDetection
    {7, 1, 6, 5, 0},  // YOLOv7 end to end
    {7, 3, 2, 1, 0},  // Caffe's DetectionOutput
    {7, 1, 5, 6, 0},  // YOLO-NAS
    {0, 0, 4, 5},     // Ultralytics with NMS, followed by masks' coefficients or keypoints
};

// Every row has ordered corners, and few have a centre that is below their size. Junk rows may be either.
constexpr double kMostlyOrdered = 0.9;
// Fractions stay near 0 to 1, even where a box passes the edge.
constexpr double kLargestMeanFraction = 2;
// Behind an objectness, classes add up to about 1 in every row. Without one, to about 0 in most.
constexpr double kLeastSumOfClasses = 0.25;

// A convolution proposes boxes at every place. A set predictor's queries come from matrix products.
bool has_convolutional_head(const Value& output) {
  std::set<const Node*> seen;
  for (std::vector<const Value*> open{&output}; !open.empty();) {
    const Node* node = open.back() ? open.back()->producer() : nullptr;
    open.pop_back();
    if (!node || !seen.insert(node).second || has_trait(*node, kMatMulOrGemm | kReadsShape)) continue;
    if (has_trait(*node, kConvolution)) return true;
    open.insert(open.end(), node->inputs().begin(), node->inputs().end());
  }
  return false;
}

class Recognizer {
 public:
  Recognizer(const Model& model, const std::vector<DetectorRun>& runs, Detector& detector)
      : model_(model), signature_(signature_of(model)), runs_(runs), detector_(detector) {}

  bool run() {
    for (const size_t output : outputs_by([](const OutputMeaning& own) { return own.is_boxes; }, {"box", "det"})) {
      const Tensor& tensor = runs_[0].outputs[output];
      if (tensor.rank() < 2 || meaning(output).kind == OutputMeaning::Kind::identifiers) continue;
      if (!(tensor.dim(-1) == 4 ? find_separate(output) : find_list(output) || find_joined(output))) continue;
      settle_boxes();
      return true;
    }
    return false;
  }

 private:
  const OutputMeaning& meaning(size_t output) const { return signature_->outputs[output]; }

  // Those that --role gives the role, or else all that it gives no other, the likeliest first.
  std::vector<size_t> outputs_by(FunctionRef<bool(const OutputMeaning&)> has_role,
                                 std::initializer_list<std::string_view> words) const {
    std::vector<size_t> stated, others;
    for (size_t output = 0; output < signature_->outputs.size(); ++output) {
      if (!runs_[0].outputs[output].defined()) continue;
      if (!meaning(output).is_stated) others.push_back(output);
      if (meaning(output).is_stated && has_role(meaning(output))) stated.push_back(output);
    }
    std::ranges::stable_sort(others, std::greater(), [&](size_t output) {
      return std::pair(has_role(meaning(output)), mentions(meaning(output).name, words));
    });
    stated.insert(stated.end(), others.begin(), others.end());
    return stated;
  }

  // The share of all rows for which `holds`, which gets the columns' values; 1 if there are no rows.
  double share_of_rows(const Columns& columns, FunctionRef<bool(std::span<const float>)> holds) const {
    double count = 0, all = 0;
    std::vector<float> values(columns.count);
    for (const DetectorRun& run : runs_) {
      const Tensor& tensor = run.outputs[columns.output];
      if (tensor.size() == 0) continue;
      const int64_t step = columns.is_transposed ? tensor.dim(-1) : 1;
      if (tensor.size() % (step * columns.width) != 0) return 0;
      for (int64_t row = 0; row < tensor.size() / columns.width; ++row, ++all) {
        const float* first = tensor.data<float>() + (row / step * step * columns.width) + (row % step);
        for (int64_t at = 0; at < columns.count; ++at) values[at] = first[(columns.first + at) * step];
        count += holds(values);
      }
    }
    return all > 0 ? count / all : 1;
  }

  bool are_all(const Columns& columns, bool (*holds)(float)) const {
    return share_of_rows(columns, [&](std::span<const float> row) { return std::ranges::all_of(row, holds); }) == 1;
  }
  // -1 may pad them.
  bool are_probabilities(const Columns& columns) const {
    return are_all(columns, [](float value) { return (value >= 0 && value <= 1) || value == -1; });
  }
  bool are_whole(const Columns& columns) const {
    return are_all(columns, [](float value) { return value == std::floor(value); });
  }

  // An output with a row for each box.
  std::optional<Columns> beside_boxes(size_t output) const {
    const Columns& boxes = detector_.boxes;
    const auto fits = [&](int64_t width) {
      return width > 0 && std::ranges::all_of(runs_, [&](const DetectorRun& run) {
               return run.outputs[output].size() == run.outputs[boxes.output].size() / boxes.width * width;
             });
    };
    const Tensor& tensor = runs_[0].outputs[output];
    if (output == boxes.output || tensor.rank() == 0) return std::nullopt;
    if (fits(1)) return Columns{output};
    if (fits(tensor.dim(-1))) return Columns{output, tensor.dim(-1), 0, tensor.dim(-1)};
    if (tensor.rank() == 3 && fits(tensor.dim(1))) return Columns{output, tensor.dim(1), 0, tensor.dim(1), true};
    return std::nullopt;
  }

  std::optional<Columns> find_classes() const {
    const auto names_classes = [](const OutputMeaning& own) { return own.is_stated && own.role() == "classes"; };
    for (const size_t output : outputs_by(names_classes, {"class", "label"})) {
      const std::optional<Columns> columns = beside_boxes(output);
      if (columns && output != detector_.scores.output && columns->count == 1 && are_whole(*columns)) return columns;
    }
    return std::nullopt;
  }

  // Most rows find nothing, so a class that is sure in most of them is the background.
  void settle_scores() {
    const Columns& scores = detector_.scores;
    const bool are_logits = !are_probabilities(scores);
    for (const int64_t column : {scores.count - 1, int64_t{0}}) {
      const auto is_sure = [&](std::span<const float> row) {
        return row[column] == std::ranges::max(row) && row[column] > (are_logits ? 0 : 0.5);
      };
      if (scores.count > 1 && share_of_rows(scores, is_sure) > 0.5) detector_.background = column;
    }
    if (are_logits)
      detector_.activation = detector_.background < 0 ? Detector::Activation::sigmoid : Detector::Activation::softmax;
  }

  // DETR, RT-DETR, SSD and torchvision.
  bool find_separate(size_t boxes) {
    detector_.boxes = {boxes, 4, 0, 4};
    const auto gives_scores = [](const OutputMeaning& own) { return own.is_score || own.holds_scores(); };
    for (const size_t output : outputs_by(gives_scores, {"score", "conf", "logit"})) {
      const std::optional<Columns> scores = beside_boxes(output);
      if (!scores || meaning(output).is_boxes || meaning(output).is_embedding || are_whole(*scores)) continue;
      detector_.scores = *scores;
      if (scores->count == 1) detector_.classes = find_classes();
      settle_scores();
      return true;
    }
    return false;
  }

  bool find_list(size_t output) {
    const int64_t width = runs_[0].outputs[output].dim(-1);
    for (const ListLayout& layout : kListLayouts) {
      const auto column = [&](int64_t first) { return Columns{output, width, first}; };
      if ((layout.width > 0 ? width != layout.width : width < 6) || !are_whole(column(layout.category)) ||
          !are_probabilities(column(layout.score)) || are_whole(column(layout.score)) ||
          (layout.picture >= 0 && !are_whole(column(layout.picture)))) {
        continue;
      }
      detector_.boxes = {output, width, layout.box, 4};
      detector_.scores = column(layout.score);
      detector_.classes = column(layout.category);
      if (layout.picture >= 0) detector_.picture_index = column(layout.picture);
      return true;
    }
    return false;
  }

  // A box and the scores of its classes: in columns as Ultralytics' YOLOv8 has them, or in rows as its RT-DETR and,
  // with an objectness, YOLOv5 and YOLOX.
  bool find_joined(size_t output) {
    const Tensor& tensor = runs_[0].outputs[output];
    const bool is_picked = meaning(output).is_unordered();
    if (tensor.rank() != 3 && !is_picked) return false;
    for (const bool is_transposed : {true, false}) {
      if (is_transposed && (is_picked || tensor.dim(-2) >= tensor.dim(-1))) continue;
      const int64_t width = tensor.dim(is_transposed ? -2 : -1);
      Columns scores{output, width, 4, 0, is_transposed};
      while (4 + scores.count < width && are_probabilities({output, width, 4 + scores.count, 1, is_transposed}))
        ++scores.count;
      if (scores.count == 0) continue;
      detector_.boxes = {output, width, 0, 4, is_transposed};
      const auto has_sure_class = [](std::span<const float> row) {
        double sum = 0;
        for (const float value : row.subspan(1)) sum += value;
        return sum > kLeastSumOfClasses;
      };
      if (!is_transposed && proposes_everywhere() && share_of_rows(scores, has_sure_class) > 0.5) {
        detector_.objectness = {output, width, 4};
        ++scores.first, --scores.count;
      }
      detector_.scores = scores;
      if (scores.count == 1) detector_.classes = find_classes();
      return true;
    }
    return false;
  }

  bool proposes_everywhere() const {
    const size_t output = detector_.boxes.output;
    return !meaning(output).is_unordered() && !meaning(output).variable_length &&
           has_convolutional_head(*model_.graph->outputs()[output]);
  }

  void settle_boxes() {
    const Columns& boxes = detector_.boxes;
    const OutputMeaning& own = meaning(boxes.output);
    const auto is_padding = [](std::span<const float> box) { return std::ranges::count(box, box[0]) == 4; };
    const double real = 1 - share_of_rows(boxes, is_padding);
    const double ordered = share_of_rows(
        boxes, [&](std::span<const float> box) { return !is_padding(box) && box[2] >= box[0] && box[3] >= box[1]; });
    detector_.format = own.box_format.value_or(ordered >= kMostlyOrdered * real ? BoxFormat::xyxy : BoxFormat::cxcywh);
    detector_.in_pixels = share_of_rows(boxes, [](std::span<const float> box) {
                            return box[0] + box[1] + box[2] + box[3] > 4 * kLargestMeanFraction;
                          }) > real / 2;
    detector_.needs_nms = !detector_.classes && proposes_everywhere();
    detector_.has_fixed_rows = !detector_.classes && !own.is_unordered() && !own.variable_length;
  }

  const Model& model_;
  std::shared_ptr<const Signature> signature_;
  const std::vector<DetectorRun>& runs_;
  Detector& detector_;
};

}  // namespace

bool recognize_detector(const Model& model, const std::vector<DetectorRun>& runs, Detector& detector) {
  return Recognizer(model, runs, detector).run();
}

}  // namespace mpconvert
