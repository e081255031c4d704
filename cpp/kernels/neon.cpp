// The kernels for AArch64's NEON.
#include <arm_neon.h>

#include "kernels/vector.h"

namespace unscathed {
namespace {

struct Neon {
  static constexpr size_t kBytes = 16;
  using Words = Vector<uint64_t, kBytes>;
  using Doubles = Vector<double, kBytes>;

  static Words multiply_halves(Words a, Words b) {
    return Words(vmull_u32(vmovn_u64(uint64x2_t(a)), vmovn_u64(uint64x2_t(b))));
  }
  static Words swap_pairs(Words a) { return Words(vextq_u64(uint64x2_t(a), uint64x2_t(a), 1)); }
  static bool any(Words a) { return vmaxvq_u32(uint32x4_t(a)) != 0; }
  static Doubles max(Doubles a, Doubles b) {
    return Doubles(vmaxq_f64(float64x2_t(a), float64x2_t(b)));
  }
  static Doubles fused(Doubles a, Doubles b, Doubles c) {
    return Doubles(vfmaq_f64(float64x2_t(c), float64x2_t(a), float64x2_t(b)));
  }

  static Doubles widen(Float32, const uint8_t* address) {
    return Doubles(vcvt_f64_f32(vreinterpret_f32_u8(vld1_u8(address))));
  }
  static Doubles widen(Float16, const uint8_t* address) {
    return widen_first_two(vcvt_f32_f16(vreinterpret_f16_u16(two_numbers(address))));
  }
  static Doubles widen(BFloat16, const uint8_t* address) {
    return widen_first_two(vreinterpretq_f32_u32(vshll_n_u16(two_numbers(address), 16)));
  }
  static Doubles widen(Vector<int32_t, 8> integers) {
    return Doubles(vcvtq_f64_s64(vmovl_s32(int32x2_t(integers))));
  }

 private:
  // A load of a whole register could reach past the data.
  static uint16x4_t two_numbers(const uint8_t* address) {
    return vreinterpret_u16_u32(vdup_n_u32(load<uint32_t>(address)));
  }
  static Doubles widen_first_two(float32x4_t floats) {
    return Doubles(vcvt_f64_f32(vget_low_f32(floats)));
  }
};

}  // namespace

const Kernels kNeonKernels = vector_kernels<Neon>("neon");

}  // namespace unscathed
