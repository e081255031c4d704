// Shares numbered chunks of work among threads. Threads live for one call only, so there is no
// pool for fork() to leave half alive.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace unscathed {

// Asks for one thread per CPU that the process may use, up to a limit.
constexpr int kAutomaticThreads = 0;

// Hands out each of the numbers [0, count) once.
class ChunkQueue {
 public:
  explicit ChunkQueue(int64_t count) : count_(count) {}

  // Returns false when none is left.
  bool take(int64_t& chunk) {
    chunk = next_.fetch_add(1, std::memory_order_relaxed);
    return chunk < count_;
  }

 private:
  const int64_t count_;
  std::atomic<int64_t> next_{0};
};

// Runs `drain` on up to `threads` threads, the caller's included, and returns when all are done.
// Work too small to repay a thread stays on the caller's. An exception in any thread is rethrown.
void share_chunks(int64_t count, int threads, const std::function<void(ChunkQueue&)>& drain);

}  // namespace unscathed
