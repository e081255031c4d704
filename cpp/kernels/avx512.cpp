// The kernels for AVX-512 F, BW, DQ and VL.

// GCC 12 warns about the deliberately undefined registers in its own intrinsics.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include <immintrin.h>

#include "kernels/vector.h"

namespace unscathed {
namespace {

struct Avx512 {
  static constexpr size_t kBytes = 64;
  using Words = Vector<uint64_t, kBytes>;
  using Doubles = Vector<double, kBytes>;

  static Words multiply_halves(Words a, Words b) {
    return Words(_mm512_mul_epu32(__m512i(a), __m512i(b)));
  }
  static Words swap_pairs(Words a) {
    return Words(_mm512_shuffle_epi32(__m512i(a), _MM_PERM_BADC));
  }
  static bool any(Words a) { return _mm512_test_epi64_mask(__m512i(a), __m512i(a)) != 0; }
  // Non-negative doubles order like their bits, and this keeps the adders free.
  static Doubles max(Doubles a, Doubles b) { return Doubles(larger(Words(a), Words(b))); }
  static Doubles fused(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }

  static Doubles widen(Float32, const uint8_t* address) {
    return _mm512_cvtps_pd(load<Vector<float, 32>>(address));
  }
  static Doubles widen(Float16, const uint8_t* address) {
    return _mm512_cvtps_pd(_mm256_cvtph_ps(load<Vector<long long, 16>>(address)));
  }
  static Doubles widen(BFloat16, const uint8_t* address) {
    // One shuffle moves each number to the top of a float and clears the bytes marked -1.
    const __m256i spread = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706,  //
                                             -1, 0x0908, -1, 0x0b0a, -1, 0x0d0c, -1, 0x0f0e);
    const __m256i twice = _mm256_broadcastsi128_si256(load<Vector<long long, 16>>(address));
    return _mm512_cvtps_pd(__m256(_mm256_shuffle_epi8(twice, spread)));
  }
  static Doubles widen(Vector<int32_t, 32> integers) {
    return _mm512_cvtepi32_pd(__m256i(integers));
  }
};

// For bfloat16, AVX2's two passes save more than wider registers do. Any CPU that runs this path
// runs that one too.
bool tally_avx512(const DType& dtype, const uint8_t* x, const uint8_t* y, size_t size,
                  const Tolerance* tolerance, Tally& result) {
  const bool is_delegated = dtype.encoding == Encoding::kBFloat16 && !tolerance;
  return (is_delegated ? kAvx2Kernels.tally : tally<Avx512>)(dtype, x, y, size, tolerance, result);
}

}  // namespace

const Kernels kAvx512Kernels = vector_kernels<Avx512>("avx512", tally_avx512);

}  // namespace unscathed
