#pragma once

#include <memory>

#include "core/mapped_file.h"
#include "core/tensor.h"

namespace mpconvert {

// The tensor's bytes in a mapped file under TMPDIR. The file is unlinked before it is filled, so nothing is left
// behind however the process ends.
std::shared_ptr<const MappedFile> spill(const Tensor& tensor);

}  // namespace mpconvert
