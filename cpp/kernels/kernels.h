// The inner loops, once for each instruction set. Every path gives the same bits. Data may have any
// alignment, and no kernel reads past `size` bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "dtype.h"
#include "tally.h"

namespace unscathed {

struct Scan {
  bool differs;
  bool nonfinite;  // Whether x holds a NaN or an infinity.
};

struct Kernels {
  const char* name;

  // Steps 2 and 3 of XXH3 for large inputs: feeds more than 240 bytes to the 8 accumulators.
  void (*absorb)(uint64_t* accumulators, const uint8_t* data, size_t size);

  Scan (*scan)(Encoding encoding, const uint8_t* x, const uint8_t* y, size_t size);

  // Stores what tally_block would return, or declines the block by returning false.
  bool (*tally)(const DType& dtype, const uint8_t* x, const uint8_t* y, size_t size,
                const Tolerance* tolerance, Tally& result);
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;    // On x86-64 only.
extern const Kernels kAvx512Kernels;  // On x86-64 only.
extern const Kernels kNeonKernels;    // On AArch64 only.

// The paths that this CPU can run, fastest first.
std::vector<std::string> supported_paths();

// The path last forced, or else the one that UNSCATHED_SIMD names, or else the fastest.
// Throws std::invalid_argument if the variable names a path that is unknown or unsupported.
const Kernels& active_kernels();

// Forces a path for the whole process. Throws like active_kernels.
void force_path(std::string_view name);

}  // namespace unscathed
