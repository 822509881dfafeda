// What a verdict covers where the user left it open.
#pragma once

#include "data/picture_preparation.h"

namespace mpconvert {

struct Domain {
  Preparations preparations;  // of pictures: all that are plausible; empty if one was stated
  bool may_be_bgr = false;
  int64_t picture_side = 0;  // 0: as stated, or as they are

  bool empty() const { return preparations.empty() && picture_side == 0; }
  // Whether some preparations are about a hundred times larger than others.
  bool spans_units() const;
};

// "assumed to be 224x224, RGB or BGR, with pixels of 0 to 1 or -1 to 1; …"
std::string describe_pictures(const Domain& domain);
// "say which the model takes: --mean 0 --std 1 (0 to 1), or …"
std::string describe_choices(const Domain& domain);

}  // namespace mpconvert
