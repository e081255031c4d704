// The kernels for AVX2 with FMA and F16C.
#include <immintrin.h>

#include "kernels/vector.h"

namespace unscathed {
namespace {

struct Avx2 {
  static constexpr size_t kBytes = 32;
  using Words = Vector<uint64_t, kBytes>;
  using Doubles = Vector<double, kBytes>;

  static Words multiply_halves(Words a, Words b) {
    return Words(_mm256_mul_epu32(__m256i(a), __m256i(b)));
  }
  static Words swap_pairs(Words a) {
    return Words(_mm256_shuffle_epi32(__m256i(a), 0b01'00'11'10));
  }
  static bool any(Words a) { return !_mm256_testz_si256(__m256i(a), __m256i(a)); }
  static Doubles max(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }
  static Doubles fused(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }

  static Doubles widen(Float32, const uint8_t* address) {
    return _mm256_cvtps_pd(load<Vector<float, 16>>(address));
  }
  static Doubles widen(Float16, const uint8_t* address) {
    return _mm256_cvtps_pd(_mm_cvtph_ps(_mm_cvtsi64_si128(load<int64_t>(address))));
  }
  static Doubles widen(BFloat16, const uint8_t* address) {
    const __m128i halves = _mm_cvtsi64_si128(load<int64_t>(address));
    return _mm256_cvtps_pd(__m128(_mm_unpacklo_epi16(_mm_setzero_si128(), halves)));
  }
  static Doubles widen(Vector<int32_t, 16> integers) {
    return _mm256_cvtepi32_pd(__m128i(integers));
  }
};

// bfloat16 has the most arithmetic for each byte, and converting it to doubles from a register
// costs several times as much as from memory. So each piece of a block is read in two passes. The
// first counts, and writes the numbers to L1 as floats. The second adds them up.
using BFloat16Diff = VectorDiff<Avx2, BFloat16>;
using Numbers = BFloat16Diff::Numbers;
using Sums = BFloat16Diff::Sums;
constexpr size_t kPieceBytes = 1024;

// The floats of one register of each side, in the order 0-3, 8-11, 4-7, 12-15.
struct Floats {
  __m256i x[2], y[2];
};

struct Counts {
  Numbers equal, max_ulp;
};

// Neither pass is inlined, since together they would run out of registers.
[[gnu::noinline]] void count_and_spread(const uint8_t* x, const uint8_t* y, size_t size,
                                        Floats* floats, Counts& counts) {
  const __m256i zero = _mm256_setzero_si256(), magnitude = _mm256_set1_epi16(0x7fff);
  Numbers equal = counts.equal, max_ulp = counts.max_ulp;
  for (size_t line = 0; line < size; line += kCacheLine) {
    prefetch(x + line, kComputingAhead);
    for (size_t half = 0; half < kCacheLine; half += Avx2::kBytes, ++floats) {
      const auto a = load<Avx2::Words>(x + line + half), b = load<Avx2::Words>(y + line + half);
      const __m256i x_bits = __m256i(a), y_bits = __m256i(b);
      // BFloat16::rank, but signed.
      const __m256i x_rank = _mm256_sign_epi16(x_bits & magnitude, x_bits);
      const __m256i y_rank = _mm256_sign_epi16(y_bits & magnitude, y_bits);
      equal -= Numbers(_mm256_cmpeq_epi16(x_bits, y_bits));
      max_ulp = larger(max_ulp, Numbers(_mm256_max_epi16(x_rank, y_rank)) -
                                    Numbers(_mm256_min_epi16(x_rank, y_rank)));
      floats->x[0] = _mm256_unpacklo_epi16(zero, x_bits);
      floats->x[1] = _mm256_unpackhi_epi16(zero, x_bits);
      floats->y[0] = _mm256_unpacklo_epi16(zero, y_bits);
      floats->y[1] = _mm256_unpackhi_epi16(zero, y_bits);
    }
  }
  counts = {equal, max_ulp};
}

// Each pass prefetches one side, so that memory is kept busy throughout.
[[gnu::noinline]] void add_floats(const uint8_t* y, size_t size, const Floats* floats, Sums* sums) {
  using Doubles = Avx2::Doubles;
  // The adders also convert, so the multipliers add. The compiler must not see that this is 1.
  Doubles one = _mm256_set1_pd(1);
  asm("" : "+x"(one));
  const auto add = [&](Sums& to, size_t half, size_t offset) {
    const auto widen = [&](const __m256i* side) {
      return Avx2::widen(Float32{}, reinterpret_cast<const uint8_t*>(side + half) + offset);
    };
    const Doubles a = widen(floats->x), b = widen(floats->y);
    const Doubles distance = BFloat16Diff::absolute(a - b);
    to.baseline_squares = Avx2::fused(a, a, to.baseline_squares);
    to.target_squares = Avx2::fused(b, b, to.target_squares);
    to.distances = Avx2::fused(distance, one, to.distances);
    to.squared_distances = Avx2::fused(distance, distance, to.squared_distances);
    to.max_abs = Avx2::max(to.max_abs, distance);
  };
  // Field by field, since GCC keeps a struct that was copied whole in memory.
  const auto copy = [](const Sums& from, Sums& to) {
    to.max_abs = from.max_abs;
    to.distances = from.distances;
    to.squared_distances = from.squared_distances;
    to.baseline_squares = from.baseline_squares;
    to.target_squares = from.target_squares;
  };
  Sums low, high;
  copy(sums[0], low);
  copy(sums[1], high);
#pragma GCC unroll 1
  for (size_t at = 0; at < size; at += Avx2::kBytes, ++floats) {
    prefetch(y + at, kComputingAhead);
    add(low, 0, 0);
    add(high, 1, 0);
    add(low, 0, 16);
    add(high, 1, 16);
  }
  copy(low, sums[0]);
  copy(high, sums[1]);
}

bool tally_avx2(const DType& dtype, const uint8_t* x, const uint8_t* y, size_t size,
                const Tolerance* tolerance, Tally& result) {
  if (dtype.encoding != Encoding::kBFloat16 || tolerance || size % kCacheLine != 0) {
    return tally<Avx2>(dtype, x, y, size, tolerance, result);
  }
  Counts counts{};
  Sums sums[2] = {};
  Floats floats[kPieceBytes / Avx2::kBytes];
  for (size_t at = 0; at < size; at += kPieceBytes) {
    const size_t piece = size - at < kPieceBytes ? size - at : kPieceBytes;
    count_and_spread(x + at, y + at, piece, floats, counts);
    add_floats(y + at, piece, floats, sums);
  }
  const Numbers mismatched = uint16_t(size / Avx2::kBytes) - counts.equal;
  return BFloat16Diff::finish(mismatched, counts.max_ulp, sums, result);
}

}  // namespace

const Kernels kAvx2Kernels = vector_kernels<Avx2>("avx2", tally_avx2);

}  // namespace unscathed
