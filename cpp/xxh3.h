// XXH3-128 with seed 0 and the default secret, written from the xxHash specification 0.2.0.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/kernels.h"

namespace unscathed::xxh3 {

constexpr size_t kHashBytes = 16;

// Writes the hash of `size` > 0 bytes to `out` in canonical form, most significant byte first.
void hash(const Kernels& kernels, const uint8_t* data, size_t size, uint8_t* out);

}  // namespace unscathed::xxh3
