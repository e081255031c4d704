// The diff of one block, for any dtype and any values. This is the definition: a SIMD kernel
// returns the same bits, or declines the block.
//
// `x` is the baseline and `y` the target, each `size` consecutive bytes at any alignment.
#pragma once

#include "dtype.h"
#include "tally.h"

namespace unscathed {

// The size of a full block.
size_t block_bytes(const DType& dtype);

// `tolerance` may be null.
Tally tally_block(const DType& dtype, const uint8_t* x, const uint8_t* y, size_t size,
                  const Tolerance* tolerance);

// The position of the block's first differing element with the largest difference. `tally` is the
// block's own, and must count a mismatch.
size_t worst_in_block(const DType& dtype, const uint8_t* x, const uint8_t* y, size_t size,
                      const Tally& tally);

// Counts the elements that hold a NaN or an infinity. `size` may exceed a block.
uint64_t count_nonfinite(const DType& dtype, const uint8_t* x, size_t size);

}  // namespace unscathed
