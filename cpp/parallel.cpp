#include "parallel.h"

#include <algorithm>
#include <exception>
#include <thread>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif

namespace unscathed {
namespace {

// Starting a thread takes about as long as reading this many chunks.
constexpr int64_t kMinChunksPerThread = 8;

// Memory bandwidth runs out before a large machine's cores do.
constexpr int kMaxAutomaticThreads = 16;

int usable_cpus() {
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

int64_t threads_for(int64_t chunks, int requested) {
  const int64_t worthwhile = chunks / kMinChunksPerThread;
  if (worthwhile < 2) return 1;
  if (requested == kAutomaticThreads) requested = std::min(usable_cpus(), kMaxAutomaticThreads);
  return std::clamp<int64_t>(requested, 1, worthwhile);
}

}  // namespace

void share_chunks(int64_t count, int threads, const std::function<void(ChunkQueue&)>& drain) {
  ChunkQueue queue(count);
  const int64_t workers = threads_for(count, threads);
  if (workers == 1) return drain(queue);

  std::vector<std::exception_ptr> errors(workers);
  const auto work = [&](int64_t worker) {
    try {
      drain(queue);
    } catch (...) {
      errors[worker] = std::current_exception();
    }
  };
  std::vector<std::thread> started;
  started.reserve(workers - 1);
  try {
    for (int64_t worker = 1; worker < workers; ++worker) started.emplace_back(work, worker);
  } catch (const std::exception&) {
    // The system has no more threads to give. Those that started will drain the queue.
  }
  work(0);
  for (std::thread& thread : started) thread.join();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace unscathed
