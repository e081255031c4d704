// The yardstick of benchmarks/core.py, which compiles it for the machine at hand: reads memory with
// the widest registers and does nothing else. It shares no code with what it is compared to.
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr size_t kRegisterBytes = 64;
#elif defined(__AVX2__)
constexpr size_t kRegisterBytes = 32;
#else
constexpr size_t kRegisterBytes = 16;
#endif
constexpr size_t kLine = 64;

typedef uint64_t Register __attribute__((vector_size(kRegisterBytes), may_alias));

template <size_t kStreams>
uint64_t read_streams(const uint8_t* data, size_t size, size_t prefetch) {
  const size_t length = size / kStreams;
  Register sums[kStreams] = {};
  for (size_t line = 0; line < length; line += kLine) {
    for (size_t stream = 0; stream < kStreams; ++stream) {
      const uint8_t* address = data + stream * length + line;
      if (prefetch) __builtin_prefetch(address + prefetch);
      for (size_t at = 0; at < kLine; at += kRegisterBytes) {
        sums[stream] += *reinterpret_cast<const Register*>(address + at);
      }
    }
  }
  uint64_t total = 0;
  for (const Register& sum : sums) {
    for (size_t k = 0; k < kRegisterBytes / 8; ++k) total += sum[k];
  }
  return total;
}

}  // namespace

// Returns the sum of the 64-bit words. Each thread reads its share as 1, 2, 4 or 8 interleaved
// streams, prefetching that many bytes ahead. `data` must be aligned to a cache line, and `size` a
// multiple of 512 * threads.
extern "C" uint64_t read_memory(const uint8_t* data, size_t size, size_t threads, size_t streams,
                                size_t prefetch) {
  const auto read = streams == 1   ? read_streams<1>
                    : streams == 2 ? read_streams<2>
                    : streams == 4 ? read_streams<4>
                                   : read_streams<8>;
  const size_t share = size / threads;
  std::vector<uint64_t> sums(threads);
  std::vector<std::thread> others;
  for (size_t i = 1; i < threads; ++i) {
    others.emplace_back([&, i] { sums[i] = read(data + i * share, share, prefetch); });
  }
  uint64_t total = read(data, share, prefetch);
  for (std::thread& thread : others) thread.join();
  for (uint64_t sum : sums) total += sum;
  return total;
}
