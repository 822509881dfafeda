#include "core/version.h"

namespace mpconvert {

std::string_view version() { return MPCONVERT_VERSION; }

}  // namespace mpconvert
