// What a diff adds up, and the order in which it does so.
//
// Floating-point addition is not associative, so the order is fixed. Within a block, number i goes
// to lane i % kLanes and the lanes are added by sum_lanes. Blocks are added in order within their
// chunk, and chunks in order.
//
// These types have no constructors, which files built for different instruction sets would share.
#pragma once

#include <cstddef>
#include <cstdint>

namespace unscathed {

constexpr size_t kBlockNumbers = 2048;
constexpr size_t kLanes = 8;

// A block's numbers are summed as they are if the largest is zero or within these limits.
constexpr double kSmallestUnscaled = 0x1p-400;
constexpr double kLargestUnscaled = 0x1p400;

static inline double sum_lanes(const double* lane) {
  return ((lane[0] + lane[4]) + (lane[2] + lane[6])) + ((lane[1] + lane[5]) + (lane[3] + lane[7]));
}

// value * 2^exponent. scaled.h has the arithmetic.
struct Scaled {
  double value;
  int exponent;
};

// An element is within tolerance if |x - y| <= atol + rtol * |x|, where x is the baseline's.
struct Tolerance {
  double rtol;
  double atol;
};

// Elements that are not finite on either side appear in the counts only.
struct Tally {
  uint64_t mismatched;
  uint64_t nonfinite_mismatched;
  uint64_t nonfinite_baseline;
  uint64_t nonfinite_target;
  uint64_t outside_tolerance;
  uint64_t max_ulp;
  double max_abs;
  Scaled distances;
  Scaled squared_distances;
  Scaled baseline_squares;
  Scaled target_squares;
};

}  // namespace unscathed
