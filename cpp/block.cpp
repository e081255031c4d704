#include "block.h"

#include <algorithm>
#include <cmath>

#include "formats.h"

namespace unscathed {
namespace {

// Multiplying by factor = 2^-exponent brings numbers into the range where their squares neither
// overflow nor underflow.
struct Scale {
  double factor;
  int exponent;
};

Scale scale_for(double largest) {
  if (largest > kLargestUnscaled) return {0x1p-600, 600};
  if (largest < kSmallestUnscaled && largest > 0) return {0x1p600, -600};
  return {1, 0};
}

// Unlike std::hypot, this rounds the same way on every platform.
double modulus(double real, double imaginary) {
  const Scale scale = scale_for(larger(real, imaginary));
  real *= scale.factor;
  imaginary *= scale.factor;
  return std::sqrt(real * real + imaginary * imaginary) / scale.factor;
}

// The absolute value of an element, from those of its parts.
template <size_t kParts>
double magnitude(const double* parts, double factor = 1) {
  if constexpr (kParts == 1) return factor * parts[0];
  return modulus(factor * parts[0], factor * parts[kParts - 1]);
}

// sum + number^2, rounded once. std::fma may be emulated, and a square of 26 bits needs none.
double fused_square(double sum, double number) {
  const bool is_short = load<uint64_t>(&number) % (uint64_t{1} << 27) == 0;
  return is_short ? sum + number * number : std::fma(number, number, sum);
}

// Up to a block of non-negative numbers.
class Column {
 public:
  explicit Column(size_t count) : padded_((count + kLanes - 1) / kLanes * kLanes) {
    std::fill(numbers_ + count, numbers_ + padded_, 0.0);
  }

  double& operator[](size_t i) { return numbers_[i]; }

  double largest() const {
    double lanes[kLanes] = {};
    for (size_t i = 0; i < padded_; i += kLanes) {
      for (size_t k = 0; k < kLanes; ++k) lanes[k] = larger(lanes[k], numbers_[i + k]);
    }
    return *std::max_element(lanes, lanes + kLanes);
  }

  // The sum of (number * 2^exponent)^kPower.
  template <int kPower, bool kFused = false>
  Scaled sum(int exponent = 0) const {
    const Scale scale = scale_for(largest());
    double lanes[kLanes] = {};
    for (size_t i = 0; i < padded_; i += kLanes) {
      for (size_t k = 0; k < kLanes; ++k) {
        const double number = numbers_[i + k] * scale.factor;
        if constexpr (kFused) {
          lanes[k] = fused_square(lanes[k], number);
        } else {
          lanes[k] += kPower == 2 ? number * number : number;
        }
      }
    }
    return {sum_lanes(lanes), kPower * (scale.exponent + exponent)};
  }

 private:
  const size_t padded_;
  double numbers_[kBlockNumbers];
};

// One element of the baseline beside the same element of the target.
template <class Format, size_t kParts>
struct Pair {
  using Bits = typename Format::Bits;
  static constexpr size_t kItemsize = kParts * sizeof(Bits);

  Pair(const uint8_t* baseline, const uint8_t* target, size_t position) {
    for (size_t part = 0; part < kParts; ++part) {
      x[part] = load<Bits>(baseline + position * kItemsize + part * sizeof(Bits));
      y[part] = load<Bits>(target + position * kItemsize + part * sizeof(Bits));
    }
  }

  static bool nonfinite(const Bits* parts) {
    return Format::nonfinite(parts[0]) || Format::nonfinite(parts[kParts - 1]);
  }

  bool differs() const { return x[0] != y[0] || x[kParts - 1] != y[kParts - 1]; }
  bool finite() const { return !nonfinite(x) && !nonfinite(y); }
  uint64_t ulps(size_t part) const { return gap(Format::rank(x[part]), Format::rank(y[part])); }

  // |x - y| * factor for one part. Integers are subtracted before they are rounded.
  double difference(size_t part, double factor = 1) const {
    if (Format::kIsInteger) return static_cast<double>(ulps(part)) * factor;
    return std::fabs(Format::value(x[part]) * factor - Format::value(y[part]) * factor);
  }

  double distance() const {
    const double parts[] = {difference(0), difference(kParts - 1)};
    return magnitude<kParts>(parts);
  }

  Bits x[kParts];
  Bits y[kParts];
};

template <class Format, size_t kParts>
struct Block {
  using Element = Pair<Format, kParts>;

  static Tally tally(const uint8_t* x, const uint8_t* y, size_t size, const Tolerance* tolerance) {
    const size_t count = size / Element::kItemsize;
    Tally tally{};
    Column baseline(count * kParts), target(count * kParts), differences(count * kParts);
    for (size_t i = 0; i < count; ++i) {
      const Element pair(x, y, i);
      tally.mismatched += pair.differs();
      if (!pair.finite()) {
        tally.nonfinite_baseline += Element::nonfinite(pair.x);
        tally.nonfinite_target += Element::nonfinite(pair.y);
        tally.nonfinite_mismatched += pair.differs();
        for (size_t at = i * kParts; at < (i + 1) * kParts; ++at) {
          baseline[at] = target[at] = differences[at] = 0;
        }
        continue;
      }
      for (size_t part = 0; part < kParts; ++part) {
        baseline[i * kParts + part] = std::fabs(Format::value(pair.x[part]));
        target[i * kParts + part] = std::fabs(Format::value(pair.y[part]));
        differences[i * kParts + part] = pair.difference(part);
        tally.max_ulp = larger(tally.max_ulp, pair.ulps(part));
      }
    }
    tally.baseline_squares = baseline.sum<2>();
    tally.target_squares = target.sum<2>();
    if (tally.mismatched == 0) return tally;

    Column distances(count);
    for (size_t i = 0; i < count; ++i) distances[i] = magnitude<kParts>(&differences[i * kParts]);
    tally.max_abs = distances.largest();
    if (tolerance) {
      tally.outside_tolerance = tally.nonfinite_mismatched;
      for (size_t i = 0; i < count; ++i) {
        const double limit =
            tolerance->atol + magnitude<kParts>(&baseline[i * kParts], tolerance->rtol);
        tally.outside_tolerance += distances[i] > limit || distances[i] == kInfinity;
      }
    }

    // The distance between two finite float64 elements can overflow, but a quarter of it cannot.
    const bool overflowed = tally.max_abs == kInfinity;
    for (size_t i = 0; overflowed && i < count; ++i) {
      const Element pair(x, y, i);
      if (!pair.finite()) continue;
      for (size_t part = 0; part < kParts; ++part) {
        differences[i * kParts + part] = pair.difference(part, 0.25);
      }
      distances[i] = magnitude<kParts>(&differences[i * kParts]);
    }
    tally.distances = distances.sum<1>(overflowed ? 2 : 0);
    tally.squared_distances =
        differences.sum<2, kFusesSquaredDistances<Format>>(overflowed ? 2 : 0);
    return tally;
  }

  static size_t worst(const uint8_t* x, const uint8_t* y, size_t size, const Tally& tally) {
    const auto is_worst = [&](const Element& pair) {
      if (tally.nonfinite_mismatched > 0) return !pair.finite();
      return Format::kIsInteger ? pair.ulps(0) == tally.max_ulp : pair.distance() == tally.max_abs;
    };
    size_t position = 0;
    for (; position + 1 < size / Element::kItemsize; ++position) {
      const Element pair(x, y, position);
      if (pair.differs() && is_worst(pair)) break;
    }
    return position;
  }

  static uint64_t count_nonfinite(const uint8_t* x, size_t size) {
    uint64_t count = 0;
    for (size_t i = 0; i < size / Element::kItemsize; ++i) {
      count += Element::nonfinite(Element(x, x, i).x);
    }
    return count;
  }
};

// Returns visit(Block{}) for the dtype's kind of block.
template <class Visitor>
auto with_block(const DType& dtype, Visitor visit) {
  if (dtype.parts == 1) {
    return with_format(dtype.encoding,
                       [&](auto format) { return visit(Block<decltype(format), 1>{}); });
  }
  if (dtype.encoding == Encoding::kFloat16) return visit(Block<Float16, 2>{});
  if (dtype.encoding == Encoding::kFloat32) return visit(Block<Float32, 2>{});
  return visit(Block<Float64, 2>{});
}

}  // namespace

size_t block_bytes(const DType& dtype) { return kBlockNumbers / dtype.parts * dtype.itemsize; }

Tally tally_block(const DType& dtype, const uint8_t* x, const uint8_t* y, size_t size,
                  const Tolerance* tolerance) {
  return with_block(dtype, [&](auto block) { return block.tally(x, y, size, tolerance); });
}

size_t worst_in_block(const DType& dtype, const uint8_t* x, const uint8_t* y, size_t size,
                      const Tally& tally) {
  return with_block(dtype, [&](auto block) { return block.worst(x, y, size, tally); });
}

uint64_t count_nonfinite(const DType& dtype, const uint8_t* x, size_t size) {
  return with_block(dtype, [&](auto block) { return block.count_nonfinite(x, size); });
}

}  // namespace unscathed
