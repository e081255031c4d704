// The kernels in plain C++, for any CPU.
#include "formats.h"
#include "kernels/kernels.h"
#include "kernels/scalar.h"
#include "xxh3_constants.h"

namespace unscathed {
namespace {

using namespace xxh3;

void add_stripes(uint64_t* accumulators, const uint8_t* data, size_t stripes, const uint8_t* key) {
  uint64_t products[kAccumulators] = {}, words[kAccumulators] = {};
  for (size_t stripe = 0; stripe < stripes; ++stripe) {
    for (size_t i = 0; i < kAccumulators; ++i) {
      const auto word = load<uint64_t>(data + stripe * kStripeBytes + 8 * i);
      const uint64_t keyed = word ^ load<uint64_t>(key + 8 * (stripe + i));
      products[i] += (keyed & 0xffffffff) * (keyed >> 32);
      words[i] += word;
    }
  }
  for (size_t i = 0; i < kAccumulators; ++i) accumulators[i] += products[i] + words[i ^ 1];
}

void absorb(uint64_t* accumulators, const uint8_t* data, size_t size) {
  size_t at = 0;
  for (; at + kBlockBytes < size; at += kBlockBytes) {
    add_stripes(accumulators, data + at, kStripesPerBlock, kSecret);
    for (size_t i = 0; i < kAccumulators; ++i) {
      const auto key = load<uint64_t>(kSecret + kScrambleOffset + 8 * i);
      accumulators[i] = (accumulators[i] ^ (accumulators[i] >> 47) ^ key) * kPrime32_1;
    }
  }
  add_stripes(accumulators, data + at, (size - at - 1) / kStripeBytes, kSecret);
  add_stripes(accumulators, data + size - kStripeBytes, 1, kSecret + kLastStripeOffset);
}

Scan scan(Encoding encoding, const uint8_t* x, const uint8_t* y, size_t size) {
  return with_format(encoding,
                     [&](auto format) { return scan_scalars<decltype(format)>(x, y, size); });
}

bool decline(const DType&, const uint8_t*, const uint8_t*, size_t, const Tolerance*, Tally&) {
  return false;
}

}  // namespace

const Kernels kPortableKernels = {"portable", absorb, scan, decline};

}  // namespace unscathed
