// The usual ways to turn pixels into a model's input, for pictures whose preparation nobody stated.
#pragma once

#include <array>
#include <span>

#include "data/dataset.h"

namespace mpconvert {

// (pixel · scale − mean) / deviation, in the order of the tensor's channels.
struct Preparation {
  std::string_view name, flags;
  double scale = 1;
  std::array<double, 3> mean{0, 0, 0}, deviation{1, 1, 1};
  int64_t channels = 0;  // that it is used with; 0: any

  // The others are about a hundred times smaller, so one fixed range can't serve both kinds.
  bool keeps_pixel_units() const { return scale == 1; }
  // What it makes of this level of grey, averaged over the channels.
  double level(double pixel) const;
};

using Preparations = std::vector<const Preparation*>;

// The inputs that hold pixels as they are stored: RGB, from 0 to 255.
struct RawPictures {
  struct Input {
    std::string name;
    int64_t channels;
    bool channels_last;
  };
  std::vector<Input> inputs;
  bool takes_bytes = false;  // the model normalizes them by itself
  bool is_order_stated = false;

  bool may_be_bgr() const { return !is_order_stated && inputs[0].channels == 3; }
};

// Those that these inputs can take, the commonest first.
Preparations usual_preparations(const RawPictures& pictures);

// Each sample under `count` of the preparations, which take turns, as RGB and BGR do where the order is open.
// A sample's forms follow each other and share its name.
DatasetPtr prepared_in_turn(DatasetPtr samples, RawPictures pictures, Preparations preparations, size_t count);

}  // namespace mpconvert
