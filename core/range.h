#pragma once

namespace mpconvert {

struct Range {
  float min = 0, max = 0;
};

}  // namespace mpconvert
