#include "data/picture_preparation.h"

#include "core/axis_view.h"
#include "core/cast.h"
#include "data/dataset_views.h"

namespace mpconvert {
namespace {

constexpr double kToUnit = 1.0 / 255;

// Those of torchvision's ToTensor, Inception, torchvision's ImageNet models, PyTorch's MNIST example, OpenCV and Caffe.
// CLIP's and CIFAR's statistics lie within ImageNet's range.
constexpr Preparation kUsualPreparations[] = {
    {"0 to 1", "--mean 0 --std 1", kToUnit},
    {"-1 to 1", "--mean 0.5 --std 0.5", kToUnit, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}},
    {"ImageNet's mean and deviation",
     "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225",
     kToUnit,
     {0.485, 0.456, 0.406},
     {0.229, 0.224, 0.225},
     3},
    {"ImageNet's mean and deviation", "--mean 0.449 --std 0.226", kToUnit, {0.449}, {0.226}, 1},
    {"MNIST's mean and deviation", "--mean 0.1307 --std 0.3081", kToUnit, {0.1307}, {0.3081}, 1},
    {"0 to 255", "--pixel-scale 1"},
    {"0 to 255 less the mean", "--mean 104,117,123", 1, {104, 117, 123}, {1, 1, 1}, 3},
    {"0 to 255 less the mean", "--mean 128", 1, {128}, {1}, 1},
};

Tensor prepare_pixels(const Tensor& raw, const RawPictures::Input& input, const Preparation& preparation, bool as_bgr) {
  const Tensor pixels = cast(raw, DType::fp32);
  const AxisView view(pixels.shape(), input.channels == 1 || input.channels_last ? -1 : -3);
  Tensor result(DType::fp32, pixels.shape());
  float* out = result.mutable_data<float>();
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    for (int64_t index = 0; index < view.length; ++index) {
      const int64_t channel = input.channels == 1 ? 0 : index;
      const float* in = pixels.data<float>() +
                        (outer * view.length + (as_bgr && input.channels == 3 ? 2 - index : index)) * view.inner;
      for (int64_t at = 0; at < view.inner; ++at) {
        *out++ = static_cast<float>((in[at] * preparation.scale - preparation.mean[channel]) /
                                    preparation.deviation[channel]);
      }
    }
  }
  return cast(result, raw.dtype());
}

class PreparedInTurn : public DatasetView {
 public:
  PreparedInTurn(DatasetPtr samples, RawPictures pictures, Preparations preparations, size_t count)
      : DatasetView(std::move(samples)),
        pictures_(std::move(pictures)),
        preparations_(std::move(preparations)),
        count_(count) {}

  size_t size() const override { return inner_->size() * count_; }
  size_t preparation(size_t index) const override { return index % preparations_.size(); }

  Feed load(size_t index) const override {
    Feed feed = DatasetView::load(index);
    const bool as_bgr = pictures_.may_be_bgr() && (index / preparations_.size() + preparation(index)) % 2 == 1;
    for (const RawPictures::Input& input : pictures_.inputs) {
      Tensor& tensor = feed.at(input.name);
      tensor = prepare_pixels(tensor, input, *preparations_[preparation(index)], as_bgr);
    }
    return feed;
  }

 private:
  size_t inner_index(size_t index) const override { return index / count_; }

  RawPictures pictures_;
  Preparations preparations_;
  size_t count_;
};

}  // namespace

double Preparation::level(double pixel) const {
  const int count = channels == 3 ? 3 : 1;
  double sum = 0;
  for (int channel = 0; channel < count; ++channel) sum += (pixel * scale - mean[channel]) / deviation[channel];
  return sum / count;
}

Preparations usual_preparations(const RawPictures& pictures) {
  Preparations usual;
  for (const Preparation& preparation : kUsualPreparations) {
    const auto suits = [&](const RawPictures::Input& input) {
      return preparation.channels == 0 || preparation.channels == input.channels;
    };
    const bool changes_nothing = preparation.keeps_pixel_units() && preparation.mean[0] == 0;
    if (pictures.takes_bytes ? changes_nothing : std::ranges::all_of(pictures.inputs, suits))
      usual.push_back(&preparation);
  }
  return usual;
}

DatasetPtr prepared_in_turn(DatasetPtr samples, RawPictures pictures, Preparations preparations, size_t count) {
  return std::make_shared<PreparedInTurn>(std::move(samples), std::move(pictures), std::move(preparations), count);
}

}  // namespace mpconvert
