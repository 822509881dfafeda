// Chooses one width for each matrix, so that the bytes go where they take away the most loss.
#pragma once

#include <cstddef>
#include <vector>

namespace mpconvert {

struct Offer {
  double stored = 0, loaded = 0;  // bytes in the file, and in the runtime's memory
  double loss = 0;
};

// The index of an offer for each matrix: for the least loss within the bytes of `limits`, but no less than its loss.
// The smallest offers if nothing fits.
std::vector<size_t> spend_bits(const std::vector<std::vector<Offer>>& offers, const Offer& limits);

}  // namespace mpconvert
