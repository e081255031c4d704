// Non-negative sums with an exponent of their own, since the squares of float64 values span twice
// the range of a double.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "tally.h"

namespace unscathed {

inline Scaled operator+(Scaled a, Scaled b) {
  if (a.exponent == b.exponent) return {a.value + b.value, a.exponent};
  if (a.value == 0) return b;
  if (b.value == 0) return a;
  if (a.exponent < b.exponent) std::swap(a, b);
  return {a.value + std::ldexp(b.value, b.exponent - a.exponent), a.exponent};
}

// The divisor may be zero only if the dividend is not.
inline Scaled operator/(Scaled a, Scaled b) {
  int a_shift, b_shift;
  const double quotient = std::frexp(a.value, &a_shift) / std::frexp(b.value, &b_shift);
  return {quotient, a.exponent + a_shift - b.exponent - b_shift};
}

inline Scaled square_root(Scaled a) {
  if (a.exponent % 2 != 0) a = {a.value * 2, a.exponent - 1};
  return {std::sqrt(a.value), a.exponent / 2};
}

// The nearest double, except that a positive number never becomes zero.
inline double to_double(Scaled a) {
  if (a.value == 0) return 0;
  return std::max(std::ldexp(a.value, a.exponent), std::numeric_limits<double>::denorm_min());
}

}  // namespace unscathed
