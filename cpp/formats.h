// What the bits of each Encoding mean. A format has:
//
//   Bits             the unsigned integer that holds one number
//   value(bits)      the number, exact except for integers beyond 2^53
//   rank(bits)       its position among the format's numbers; neighbours are one ULP apart
//   nonfinite(bits)  whether it is NaN or infinite
//
// rank and nonfinite also take vectors of Bits. Everything here has internal linkage, because this
// header is compiled for several instruction sets and the linker must not mix the copies.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "dtype.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "unscathed needs a little-endian host");

namespace unscathed {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Reads a T at any alignment.
template <class T>
T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
T larger(T a, T b) {
  return a > b ? a : b;
}

// |a - b| for unsigned numbers or vectors of them.
template <class T>
T gap(T a, T b) {
  return larger(a, b) - (a < b ? a : b);
}

template <class T>
constexpr T kSignBit = T(T(1) << (8 * sizeof(T) - 1));

constexpr double power_of_two(int exponent) {
  double power = 1;
  for (; exponent > 0; --exponent) power *= 2;
  for (; exponent < 0; ++exponent) power /= 2;
  return power;
}

template <class T>
struct Integer {
  using Type = T;
  using Bits = std::make_unsigned_t<T>;
  static constexpr bool kIsInteger = true;

  static double value(Bits bits) { return static_cast<double>(static_cast<T>(bits)); }

  template <class V>
  static V rank(V bits) {
    return std::is_signed_v<T> ? V(bits ^ kSignBit<Bits>) : bits;
  }

  template <class V>
  static auto nonfinite(V) {
    return V{} != V{};
  }
};

// A sign and a magnitude, not finite where the bits under kMask equal kPattern.
template <class B, B kMask, B kPattern = kMask>
struct SignedFloat {
  using Bits = B;
  static constexpr bool kIsInteger = false;

  // Both zeros get the same rank.
  template <class V>
  static V rank(V bits) {
    return bits >= kSignBit<Bits> ? V(-bits) : V(bits ^ kSignBit<Bits>);
  }

  template <class V>
  static auto nonfinite(V bits) {
    return (bits & kMask) == kPattern;
  }
};

struct Float64 : SignedFloat<uint64_t, 0x7ff0000000000000> {
  static double value(Bits bits) { return load<double>(&bits); }
};

struct Float32 : SignedFloat<uint32_t, 0x7f800000> {
  static double value(Bits bits) { return load<float>(&bits); }
};

struct BFloat16 : SignedFloat<uint16_t, 0x7f80> {
  static double value(Bits bits) { return Float32::value(uint32_t{bits} << 16); }
};

// Whether a squared distance is added to its sum with one rounding instead of two. Every path must
// do the same. It saves an instruction where the kernel is furthest from the speed of memory.
template <class Format>
constexpr bool kFusesSquaredDistances = std::is_same_v<Format, BFloat16>;

template <class B, int kFractionBits, int kBias, bool kHasInfinity, B kMask, B kPattern = kMask>
struct SmallFloat : SignedFloat<B, kMask, kPattern> {
  static constexpr double value(B bits) {
    constexpr double kSmallest = power_of_two(1 - kBias - kFractionBits);
    const int exponent = (bits & ~kSignBit<B>) >> kFractionBits;
    const int64_t fraction = bits & ((1 << kFractionBits) - 1);
    const double sign = bits & kSignBit<B> ? -1 : 1;
    if ((bits & kMask) == kPattern) return kHasInfinity && fraction == 0 ? sign * kInfinity : kNaN;
    const int64_t multiple =
        exponent == 0 ? fraction : (fraction + (1 << kFractionBits)) << (exponent - 1);
    return sign * kSmallest * static_cast<double>(multiple);
  }
};

using Float16 = SmallFloat<uint16_t, 10, 15, true, 0x7c00>;

// An unsigned exponent with no fraction, and so no zero.
struct PowerOfTwo : Integer<uint8_t> {
  static constexpr bool kIsInteger = false;

  static constexpr double value(Bits bits) { return bits == 255 ? kNaN : power_of_two(bits - 127); }

  template <class V>
  static auto nonfinite(V bits) {
    return bits == Bits{255};
  }
};

// An 8-bit format whose values are looked up.
template <class Format>
struct Tabulated : Format {
  struct Table {
    double values[256] = {};
    constexpr Table() {
      for (int bits = 0; bits < 256; ++bits) values[bits] = Format::value(uint8_t(bits));
    }
  };

  static double value(uint8_t bits) {
    static constexpr Table kTable;
    return kTable.values[bits];
  }
};

// Returns visit(Format{}) for the encoding's format.
template <class Visitor>
auto with_format(Encoding encoding, Visitor visit) {
  switch (encoding) {
    case Encoding::kFloat64:
      return visit(Float64{});
    case Encoding::kFloat32:
      return visit(Float32{});
    case Encoding::kFloat16:
      return visit(Float16{});
    case Encoding::kBFloat16:
      return visit(BFloat16{});
    case Encoding::kE4M3Fn:
      return visit(Tabulated<SmallFloat<uint8_t, 3, 7, false, 0x7f>>{});
    case Encoding::kE4M3Fnuz:
      return visit(Tabulated<SmallFloat<uint8_t, 3, 8, false, 0xff, 0x80>>{});
    case Encoding::kE5M2:
      return visit(Tabulated<SmallFloat<uint8_t, 2, 15, true, 0x7c>>{});
    case Encoding::kE5M2Fnuz:
      return visit(Tabulated<SmallFloat<uint8_t, 2, 16, false, 0xff, 0x80>>{});
    case Encoding::kE8M0Fnu:
      return visit(Tabulated<PowerOfTwo>{});
    case Encoding::kInt8:
      return visit(Integer<int8_t>{});
    case Encoding::kInt16:
      return visit(Integer<int16_t>{});
    case Encoding::kInt32:
      return visit(Integer<int32_t>{});
    case Encoding::kInt64:
      return visit(Integer<int64_t>{});
    case Encoding::kUInt8:
      return visit(Integer<uint8_t>{});
    case Encoding::kUInt16:
      return visit(Integer<uint16_t>{});
    case Encoding::kUInt32:
      return visit(Integer<uint32_t>{});
    case Encoding::kUInt64:
      break;
  }
  return visit(Integer<uint64_t>{});
}

}  // namespace
}  // namespace unscathed
