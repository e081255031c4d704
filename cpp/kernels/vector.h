// The vector kernels, written once over an instruction set `Isa`, which provides:
//
//   kBytes                     the width of a register
//   Words, Doubles             registers of uint64_t and of double
//   multiply_halves(a, b)      the products of the low 32 bits of each word
//   swap_pairs(a)              words 1, 0, 3, 2, ...
//   any(a)                     whether a bit is set
//   max(a, b)                  of non-negative Doubles
//   fused(a, b, c)             a * b + c, rounded once
//   widen(Format, address)     a register of consecutive numbers as Doubles
//   widen(integers)            half a register of int32_t as Doubles
//
// A file that includes this is compiled with that instruction set enabled. It must therefore call
// no inline function with external linkage, such as std::max: the linker could pick its copy for
// the whole library, which would then crash on an older CPU.
#pragma once

#include "formats.h"
#include "kernels/kernels.h"
#include "kernels/scalar.h"
#include "xxh3_constants.h"

namespace unscathed {
namespace {

template <class T, size_t kBytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kBytes)));
};

template <class T, size_t kBytes>
using Vector = typename VectorOf<T, kBytes>::Type;

constexpr size_t kCacheLine = 64;

// How far ahead to prefetch, found by measurement. A loop that waits for memory is slowed by a
// long distance, and one that mostly computes needs it.
constexpr uintptr_t kStreamingAhead = 384;
constexpr uintptr_t kComputingAhead = 2048;

// A prefetch cannot fault, so it may point past the data.
inline void prefetch(const uint8_t* address, uintptr_t ahead) {
  __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) + ahead));
}

template <class Isa>
class VectorHash {
 public:
  static void absorb(uint64_t* accumulators, const uint8_t* data, size_t size) {
    using namespace xxh3;
    auto hash = load<VectorHash>(accumulators);
    size_t at = 0;
    for (; at + kBlockBytes < size; at += kBlockBytes) {
      hash.add_stripes(data + at, kStripesPerBlock, kSecret);
      hash.scramble();
    }
    hash.add_stripes(data + at, (size - at - 1) / kStripeBytes, kSecret);
    hash.add_stripes(data + size - kStripeBytes, 1, kSecret + kLastStripeOffset);
    std::memcpy(accumulators, &hash, sizeof hash);
  }

 private:
  using Words = typename Isa::Words;
  static constexpr size_t kRegisters = xxh3::kStripeBytes / Isa::kBytes;

  [[gnu::always_inline]] void add_stripes(const uint8_t* data, size_t stripes, const uint8_t* key) {
    // Each word goes to its neighbour's accumulator. Sums commute, so one swap at the end will do.
    Words sums[kRegisters] = {};
    // Fully unrolled, the loads leave address order and memory is read a quarter slower.
#pragma GCC unroll 2
    for (size_t stripe = 0; stripe < stripes; ++stripe, data += xxh3::kStripeBytes, key += 8) {
      prefetch(data, kStreamingAhead);
      for (size_t i = 0; i < kRegisters; ++i) {
        const auto words = load<Words>(data + i * Isa::kBytes);
        const Words keyed = words ^ load<Words>(key + i * Isa::kBytes);
        state_[i] += Isa::multiply_halves(keyed, keyed >> 32);
        sums[i] += words;
      }
    }
    for (size_t i = 0; i < kRegisters; ++i) state_[i] += Isa::swap_pairs(sums[i]);
  }

  void scramble() {
    const Words prime = Words{} + xxh3::kPrime32_1;
    for (size_t i = 0; i < kRegisters; ++i) {
      const auto key = load<Words>(xxh3::kSecret + xxh3::kScrambleOffset + i * Isa::kBytes);
      const Words mixed = state_[i] ^ (state_[i] >> 47) ^ key;
      state_[i] =
          Isa::multiply_halves(mixed, prime) + (Isa::multiply_halves(mixed >> 32, prime) << 32);
    }
  }

  Words state_[kRegisters];
};

template <class Isa, class Format>
class VectorDiff {
 public:
  using Bits = typename Format::Bits;
  using Numbers = Vector<Bits, Isa::kBytes>;
  using Words = typename Isa::Words;
  using Doubles = typename Isa::Doubles;
  static constexpr size_t kDoubles = Isa::kBytes / sizeof(double);
  static constexpr size_t kRegisters = kLanes / kDoubles;
  static_assert(kBlockNumbers / Isa::kBytes < 256, "an 8-bit lane must hold its count");

  // Where a square is exact, fusing it with the addition changes no bit.
  static constexpr bool kExactSquares = sizeof(Bits) <= 2 || std::is_same_v<Format, Float32>;

  struct Sums {
    Doubles max_abs, distances, squared_distances, baseline_squares, target_squares;
    Words outside_tolerance;

    template <bool kTolerance>
    void add(Doubles x, Doubles y, Tolerance tolerance) {
      const Doubles distance = absolute(x - y);
      max_abs = Isa::max(max_abs, distance);
      distances += distance;
      squared_distances = kFusesSquaredDistances<Format>
                              ? Isa::fused(distance, distance, squared_distances)
                              : squared_distances + distance * distance;
      baseline_squares = add_square(baseline_squares, x);
      target_squares = add_square(target_squares, y);
      if constexpr (kTolerance) {
        outside_tolerance -= Words(distance > tolerance.atol + tolerance.rtol * absolute(x));
      }
    }
  };

  static Scan scan(const uint8_t* x, const uint8_t* y, size_t size) {
    Words differs{}, nonfinite{};
    size_t line = 0;
    for (; line + kCacheLine <= size; line += kCacheLine) {
      prefetch(x + line, kStreamingAhead);
      prefetch(y + line, kStreamingAhead);
      for (size_t at = line; at < line + kCacheLine; at += Isa::kBytes) {
        differs |= load<Words>(x + at) ^ load<Words>(y + at);
        nonfinite |= Words(Format::nonfinite(load<Numbers>(x + at)));
      }
    }
    const Scan rest = scan_scalars<Format>(x + line, y + line, size - line);
    return {rest.differs || Isa::any(differs), rest.nonfinite || Isa::any(nonfinite)};
  }

  // Takes whole cache lines of finite numbers that need no scaling, and declines the rest.
  template <bool kTolerance>
  static bool tally(const uint8_t* x, const uint8_t* y, size_t size, Tolerance tolerance,
                    Tally& result) {
    if (size % kCacheLine != 0) return false;
    Numbers mismatched{}, max_ulp{};
    Sums sums[kRegisters] = {};
    for (size_t line = 0; line < size; line += kCacheLine) {
      prefetch(x + line, kComputingAhead);
      prefetch(y + line, kComputingAhead);
      for (size_t at = line; at < line + kCacheLine; at += Isa::kBytes) {
        const auto x_bits = load<Numbers>(x + at), y_bits = load<Numbers>(y + at);
        mismatched -= Numbers(x_bits != y_bits);
        max_ulp = larger(max_ulp, gap(Format::rank(x_bits), Format::rank(y_bits)));
      }
      for (size_t group = 0; group < kCacheLine; group += kLanes * sizeof(Bits)) {
        for (size_t i = 0; i < kRegisters; ++i) {
          const size_t at = line + group + i * kDoubles * sizeof(Bits);
          sums[i].template add<kTolerance>(widen(x + at), widen(y + at), tolerance);
        }
      }
    }
    return finish(mismatched, max_ulp, sums, result);
  }

  // Adds up the lanes. Returns false if the numbers were not finite, or needed scaling.
  [[gnu::always_inline]] static bool finish(Numbers mismatched, Numbers max_ulp, const Sums* sums,
                                            Tally& result) {
    result = Tally{};
    for (size_t k = 0; k < Isa::kBytes / sizeof(Bits); ++k) {
      result.mismatched += mismatched[k];
      result.max_ulp = larger<uint64_t>(result.max_ulp, max_ulp[k]);
    }
    for (size_t k = 0; k < kLanes; ++k) {
      result.max_abs = larger(result.max_abs, sums[k / kDoubles].max_abs[k % kDoubles]);
      result.outside_tolerance += sums[k / kDoubles].outside_tolerance[k % kDoubles];
    }
    result.distances.value = total(sums, &Sums::distances);
    result.squared_distances.value = total(sums, &Sums::squared_distances);
    result.baseline_squares.value = total(sums, &Sums::baseline_squares);
    result.target_squares.value = total(sums, &Sums::target_squares);
    return is_ordinary(result.baseline_squares.value) && is_ordinary(result.target_squares.value) &&
           (result.max_abs == 0 || is_ordinary(result.squared_distances.value));
  }

  static Doubles absolute(Doubles a) { return Doubles(Words(a) & ~kSignBit<uint64_t>); }

 private:
  static Doubles add_square(Doubles sum, Doubles a) {
    return kExactSquares ? Isa::fused(a, a, sum) : sum + a * a;
  }

  static Doubles widen(const uint8_t* address) {
    if constexpr (std::is_same_v<Format, Float64>) {
      return load<Doubles>(address);
    } else if constexpr (!Format::kIsInteger && sizeof(Bits) > 1) {
      return Isa::widen(Format{}, address);
    } else if constexpr (Format::kIsInteger && sizeof(Bits) < 4) {
      Vector<int32_t, Isa::kBytes / 2> integers{};
      for (size_t k = 0; k < kDoubles; ++k) {
        integers[k] = load<typename Format::Type>(address + k * sizeof(Bits));
      }
      return Isa::widen(integers);
    } else {
      Doubles values{};
      for (size_t k = 0; k < kDoubles; ++k) {
        values[k] = Format::value(load<Bits>(address + k * sizeof(Bits)));
      }
      return values;
    }
  }

  static double total(const Sums* sums, Doubles Sums::* member) {
    double lanes[kLanes];
    for (size_t k = 0; k < kLanes; ++k) lanes[k] = (sums[k / kDoubles].*member)[k % kDoubles];
    return sum_lanes(lanes);
  }

  // Whether a sum of squares shows that its numbers were finite and needed no scaling. For
  // float64, a sum of zero may be one that underflowed.
  static bool is_ordinary(double squares) {
    constexpr double kHighest = kLargestUnscaled * kLargestUnscaled / 2;
    constexpr double kLowest = kSmallestUnscaled * kSmallestUnscaled * 2 * kBlockNumbers;
    return squares <= kHighest && (squares >= kLowest || !std::is_same_v<Format, Float64>);
  }
};

template <class Isa>
Scan scan(Encoding encoding, const uint8_t* x, const uint8_t* y, size_t size) {
  return with_format(
      encoding, [&](auto format) { return VectorDiff<Isa, decltype(format)>::scan(x, y, size); });
}

template <class Isa>
bool tally(const DType& dtype, const uint8_t* x, const uint8_t* y, size_t size,
           const Tolerance* tolerance, Tally& result) {
  if (dtype.parts != 1) return false;
  return with_format(dtype.encoding, [&](auto format) {
    using Format = decltype(format);
    using Diff = VectorDiff<Isa, Format>;
    if constexpr (Format::kIsInteger && sizeof(typename Format::Bits) == 8) {
      return false;  // A double cannot hold them.
    } else {
      return tolerance ? Diff::template tally<true>(x, y, size, *tolerance, result)
                       : Diff::template tally<false>(x, y, size, {}, result);
    }
  });
}

template <class Isa>
constexpr Kernels vector_kernels(const char* name, decltype(Kernels::tally) own = tally<Isa>) {
  return {name, VectorHash<Isa>::absorb, scan<Isa>, own};
}

}  // namespace
}  // namespace unscathed
