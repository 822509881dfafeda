#include "core/version.h"

namespace mpconvert {

std::string_view version() { return MPCONVERT_VERSION; }
std::string_view library_versions() { return MPCONVERT_LIBRARIES; }

}  // namespace mpconvert
