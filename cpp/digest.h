// The digest of a tensor: XXH3-128 of the text "DTYPE[2,3]" followed by the XXH3-128 of each chunk
// of its elements in logical order. Strides, threads and the SIMD path do not change it.
#pragma once

#include <string>

#include "view.h"

namespace unscathed {

// Returns 32 lowercase hex characters.
std::string digest(const View& view, int threads);

}  // namespace unscathed
