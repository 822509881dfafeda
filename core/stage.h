#pragma once

#include <string>

namespace mpconvert {

// Names what the run is doing, for as long as it lives. Stages nest. Where no Progress is shown, a terminal gets the
// stage and its time, and a log a line now and then, so that a long run is never silent.
class Stage {
 public:
  explicit Stage(std::string name);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();
};

}  // namespace mpconvert
