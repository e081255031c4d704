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

}  // namespace

const Kernels kAvx2Kernels = vector_kernels<Avx2>("avx2");

}  // namespace unscathed
