// Works out a detector's layout from the shapes of its outputs and from what they hold on a few pictures.
#pragma once

#include "validation/detection/detector.h"

namespace mpconvert {

// The original on one sample.
struct DetectorRun {
  PictureBatch batch;
  std::vector<Tensor> outputs;  // fp32, or undefined
};

// Fills in all that concerns the outputs. False if they hold no boxes with scores.
bool recognize_detector(const Model& model, const std::vector<DetectorRun>& runs, Detector& detector);

}  // namespace mpconvert
