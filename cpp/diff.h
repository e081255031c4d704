// Compares two tensors element by element. Strides, threads, the SIMD path and the caller's
// floating-point mode change no bit of the result. docs/core.md defines the statistics.
#pragma once

#include <cstdint>
#include <optional>

#include "tally.h"
#include "view.h"

namespace unscathed {

struct DiffStats {
  int64_t elements = 0;
  uint64_t mismatched = 0;
  double max_abs = 0;
  double mean_abs = 0;
  double rel = 0;
  double rel_l2 = 0;
  std::optional<uint64_t> max_ulp = 0;  // Absent, for infinite, when nonfinite_mismatched > 0.
  std::optional<Shape> worst_index;
  uint64_t nonfinite_mismatched = 0;
  uint64_t nonfinite_baseline = 0;
  uint64_t nonfinite_target = 0;
  uint64_t outside_tolerance = 0;
};

// `tolerance` may be null. Throws std::invalid_argument if the dtypes or shapes differ, or if a
// tolerance is negative or not finite.
DiffStats diff(const View& baseline, const View& target, const Tolerance* tolerance, int threads);

}  // namespace unscathed
