#include "xxh3.h"

#include "formats.h"
#include "xxh3_constants.h"

namespace unscathed::xxh3 {
namespace {

struct Pair {
  uint64_t low;
  uint64_t high;
};

uint64_t word(const uint8_t* at) { return load<uint64_t>(at); }
uint64_t half_word(const uint8_t* at) { return load<uint32_t>(at); }

// The XOR of the two words of the secret that start at `offset`.
uint64_t folded_secret(size_t offset) {
  return word(kSecret + offset) ^ word(kSecret + offset + 8);
}

Pair full_product(uint64_t a, uint64_t b) {
  const auto product = static_cast<unsigned __int128>(a) * b;
  return {static_cast<uint64_t>(product), static_cast<uint64_t>(product >> 64)};
}

uint64_t avalanche(uint64_t x) {
  x = (x ^ (x >> 37)) * kPrimeMx1;
  return x ^ (x >> 32);
}

uint64_t avalanche_xxh64(uint64_t x) {
  x = (x ^ (x >> 33)) * kPrime64_2;
  x = (x ^ (x >> 29)) * kPrime64_3;
  return x ^ (x >> 32);
}

// Mixes 16 bytes with 16 bytes of the secret.
uint64_t mix(const uint8_t* data, size_t offset) {
  const Pair product = full_product(word(data) ^ word(kSecret + offset),
                                    word(data + 8) ^ word(kSecret + offset + 8));
  return product.low ^ product.high;
}

void mix_two(Pair& state, const uint8_t* first, const uint8_t* second, size_t offset) {
  state.low = (state.low + mix(first, offset)) ^ (word(second) + word(second + 8));
  state.high = (state.high + mix(second, offset + 16)) ^ (word(first) + word(first + 8));
}

Pair hash_1_to_3(const uint8_t* data, size_t size) {
  const uint32_t combined = uint32_t{data[size - 1]} | static_cast<uint32_t>(size) << 8 |
                            uint32_t{data[0]} << 16 | uint32_t{data[size / 2]} << 24;
  const uint32_t swapped = __builtin_bswap32(combined);
  const uint32_t rotated = swapped << 13 | swapped >> 19;
  return {avalanche_xxh64(half_word(kSecret) ^ half_word(kSecret + 4) ^ combined),
          avalanche_xxh64(half_word(kSecret + 8) ^ half_word(kSecret + 12) ^ rotated)};
}

Pair hash_4_to_8(const uint8_t* data, size_t size) {
  const uint64_t combined = half_word(data) | half_word(data + size - 4) << 32;
  auto [low, high] = full_product(folded_secret(16) ^ combined, kPrime64_1 + (size << 2));
  high += low << 1;
  low ^= high >> 3;
  low = (low ^ (low >> 35)) * kPrimeMx2;
  return {low ^ (low >> 28), avalanche(high)};
}

Pair hash_9_to_16(const uint8_t* data, size_t size) {
  const uint64_t last = word(data + size - 8);
  const uint64_t keyed_last = folded_secret(48) ^ last;
  auto [low, high] = full_product(folded_secret(32) ^ word(data) ^ last, kPrime64_1);
  low += uint64_t{size - 1} << 54;
  high += keyed_last + (keyed_last & 0xffffffff) * (kPrime32_2 - 1);
  const Pair product = full_product(low ^ __builtin_bswap64(high), kPrime64_2);
  return {avalanche(product.low), avalanche(product.high + high * kPrime64_2)};
}

Pair hash_17_to_240(const uint8_t* data, size_t size) {
  Pair state{size * kPrime64_1, 0};
  if (size <= 128) {
    for (size_t i = (size - 1) / 32 + 1; i-- > 0;) {
      mix_two(state, data + 16 * i, data + size - 16 * (i + 1), 32 * i);
    }
  } else {
    for (size_t at = 0; at < 128; at += 32) mix_two(state, data + at, data + at + 16, at);
    state = {avalanche(state.low), avalanche(state.high)};
    for (size_t at = 128; at + 32 <= size; at += 32) {
      mix_two(state, data + at, data + at + 16, at - 128 + 3);
    }
    mix_two(state, data + size - 16, data + size - 32, 103);
  }
  return {avalanche(state.low + state.high),
          0 - avalanche(state.low * kPrime64_1 + state.high * kPrime64_4 + size * kPrime64_2)};
}

uint64_t merge(const uint64_t* accumulators, uint64_t result, size_t offset) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(accumulators);
  for (size_t at = 0; at < kStripeBytes; at += 16) result += mix(bytes + at, offset + at);
  return avalanche(result);
}

Pair hash_large(const Kernels& kernels, const uint8_t* data, size_t size) {
  uint64_t accumulators[kAccumulators] = {kPrime32_3, kPrime64_1, kPrime64_2, kPrime64_3,
                                          kPrime64_4, kPrime32_2, kPrime64_5, kPrime32_1};
  kernels.absorb(accumulators, data, size);
  return {merge(accumulators, size * kPrime64_1, 11),
          merge(accumulators, ~(size * kPrime64_2), sizeof kSecret - 75)};
}

}  // namespace

void hash(const Kernels& kernels, const uint8_t* data, size_t size, uint8_t* out) {
  const Pair result = size <= 3     ? hash_1_to_3(data, size)
                      : size <= 8   ? hash_4_to_8(data, size)
                      : size <= 16  ? hash_9_to_16(data, size)
                      : size <= 240 ? hash_17_to_240(data, size)
                                    : hash_large(kernels, data, size);
  const uint64_t canonical[] = {__builtin_bswap64(result.high), __builtin_bswap64(result.low)};
  std::memcpy(out, canonical, kHashBytes);
}

}  // namespace unscathed::xxh3
