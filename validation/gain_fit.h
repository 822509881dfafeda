// Tells a value that was only rescaled from one that is wrong. Equalization and SmoothQuant leave each channel of a
// value times a gain and plus an offset, and the scales for each token leave each row times a gain; the next layer
// undoes these.
#pragma once

#include "core/tensor.h"

namespace mpconvert {

class GainFit {
 public:
  // Both are fp32, and of one size.
  void add(const Tensor& expected, const Tensor& actual);
  void add(const GainFit& other);

  struct Result {
    double sqnr_db;   // with the gains undone
    bool is_uniform;  // one gain serves all, as it would for wrongly scaled weights
  };
  // The best of the least-squares fits along axis 1, along the last axis and by row.
  Result best() const;

 private:
  // Of x, the actual values, and y, the expected ones.
  struct Moments {
    double count = 0, x = 0, y = 0, xx = 0, xy = 0, yy = 0;

    void add(const Moments& other);
    double residual() const;
  };
  std::vector<Moments> channels_[2];
  Moments whole_;
  double row_residual_ = 0;
};

}  // namespace mpconvert
