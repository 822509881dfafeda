// NonMaxSuppression.
#include <algorithm>
#include <cmath>

#include "kernels/arguments.h"

namespace mpconvert {
namespace {

struct Box {
  float top, left, bottom, right;

  float area() const { return (bottom - top) * (right - left); }
};

Box read_box(const float* v, bool centred) {
  if (centred) return {v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2};
  return {std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]), std::max(v[1], v[3])};
}

bool overlaps(const Box& a, const Box& b, float threshold) {
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  if (height <= 0 || width <= 0) return false;
  const float shared = height * width;
  return shared / (a.area() + b.area() - shared) > threshold;
}

Kernel non_max_suppression(Setup& setup) {
  return [centred = setup.integer("center_point_box", 0) != 0](Call& call) {
    const Tensor &boxes = call.input(0), &scores = call.input(1);
    require_rank(scores, 3, "scores");
    const int64_t classes = scores.dim(1), count = scores.dim(2), most = integer_input(call, 2, 0);
    require_shape(boxes, {scores.dim(0), count, 4}, "boxes");
    const auto overlap_limit = static_cast<float>(number_input(call, 3, 0));
    const bool filters = call.optional(4) != nullptr;
    const auto score_limit = static_cast<float>(number_input(call, 4, 0));

    std::vector<int64_t> selected;
    std::vector<std::pair<float, int64_t>> candidates;  // a heap of score and negated index: the lower index wins a tie
    std::vector<Box> kept;
    for (int64_t row = 0; row * count < scores.size(); ++row) {
      const float* score = scores.data<float>() + row * count;
      candidates.clear();
      kept.clear();
      for (int64_t i = 0; i < count; ++i) {
        if (filters ? score[i] > score_limit : !std::isnan(score[i])) candidates.emplace_back(score[i], -i);
      }
      std::make_heap(candidates.begin(), candidates.end());
      for (; !candidates.empty() && std::ssize(kept) < most; candidates.pop_back()) {
        std::pop_heap(candidates.begin(), candidates.end());
        const int64_t batch = row / classes, index = -candidates.back().second;
        const Box box = read_box(boxes.data<float>() + (batch * count + index) * 4, centred);
        if (std::any_of(kept.begin(), kept.end(),
                        [&](const Box& other) { return overlaps(box, other, overlap_limit); }))
          continue;
        kept.push_back(box);
        selected.insert(selected.end(), {batch, row % classes, index});
      }
    }
    call.set(0, Tensor::from({std::ssize(selected) / 3, 3}, selected));
  };
}

constexpr Operator kSuppressionRows[] = {{"NonMaxSuppression", non_max_suppression}};

}  // namespace

OperatorRows suppression_operators() { return kSuppressionRows; }

}  // namespace mpconvert
