// How the inputs of a matrix product vary together, and from that how one weight can make up for another's error.
//
// With H = XᵀX, weight errors e cost eᵀHe = |Ue|², where H = UᵀU and U is upper triangular. Rounding from the last
// position to the first, weight i should therefore aim at itself plus the sum over j > i of e[j]·U[i][j] / U[i][i].
#pragma once

#include <span>
#include <vector>

#include "core/tensor.h"

namespace mpconvert {

class InputCorrelation {
 public:
  static constexpr int64_t kPanel = 32;

  // A run of inputs. Wide products are cut into several, taken as independent, which bounds time and memory.
  struct Segment {
    std::vector<int64_t> order;  // the input at each position; the largest are last, so they are rounded first
    // The factors U[i][j] / U[i][i] of kPanel positions i each: a square for j among the same positions, followed by a
    // matrix for all later j.
    std::vector<std::vector<float>> panels;
  };

  explicit InputCorrelation(int64_t depth);
  static size_t bytes_needed(int64_t depth);

  // `inputs` is fp32, with `depth` elements in its last axis.
  void add(const Tensor& inputs);
  // Ends the adding. False if the inputs were none, all zero or not finite.
  bool factorize();

  const std::vector<Segment>& segments() const { return segments_; }
  // Each input's mean square, relative to the average.
  const std::vector<float>& importance() const { return importance_; }

 private:
  void flush();

  int64_t depth_, row_count_ = 0;
  std::vector<float> pending_;                // rows that wait to be multiplied in one go
  std::vector<std::vector<float>> products_;  // XᵀX of each segment
  std::vector<Segment> segments_;
  std::vector<float> importance_;
};

}  // namespace mpconvert
