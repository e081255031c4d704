#include "diff.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <memory>
#include <stdexcept>

#include "block.h"
#include "formats.h"
#include "gather.h"
#include "kernels/kernels.h"
#include "parallel.h"
#include "scaled.h"

namespace unscathed {
namespace {

// A job may flush subnormals to zero, which would hide differences. Threads started meanwhile
// inherit the default mode.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

// Whether `later` holds a larger difference than `earlier`.
bool is_worse(const Tally& later, const Tally& earlier, bool integers) {
  if (later.mismatched == 0 || earlier.nonfinite_mismatched > 0) return false;
  if (earlier.mismatched == 0 || later.nonfinite_mismatched > 0) return true;
  return integers ? later.max_ulp > earlier.max_ulp : later.max_abs > earlier.max_abs;
}

// The tally of consecutive blocks.
struct Run {
  Tally tally;
  int64_t worst_block;  // Where the block with the worst element starts, in bytes.
  bool summed;          // If false, the inputs are equal here and only the counts are known.

  void append(const Tally& next, int64_t next_worst_block, bool integers) {
    if (is_worse(next, tally, integers)) worst_block = next_worst_block;
    tally.mismatched += next.mismatched;
    tally.nonfinite_mismatched += next.nonfinite_mismatched;
    tally.nonfinite_baseline += next.nonfinite_baseline;
    tally.nonfinite_target += next.nonfinite_target;
    tally.outside_tolerance += next.outside_tolerance;
    tally.max_ulp = std::max(tally.max_ulp, next.max_ulp);
    tally.max_abs = std::max(tally.max_abs, next.max_abs);
    tally.distances = tally.distances + next.distances;
    tally.squared_distances = tally.squared_distances + next.squared_distances;
    tally.baseline_squares = tally.baseline_squares + next.baseline_squares;
    tally.target_squares = tally.target_squares + next.target_squares;
  }
};

class Comparison {
 public:
  Comparison(const View& baseline, const View& target, const Tolerance* tolerance)
      : baseline_(baseline),
        target_(target),
        tolerance_(tolerance),
        dtype_(baseline.dtype()),
        integers_(with_format(dtype_.encoding, [](auto format) { return format.kIsInteger; })),
        kernels_(active_kernels()),
        chunk_count_(chunk_count(baseline)),
        chunks_(new Run[chunk_count_]) {}

  Run total(int threads) {
    // Equal inputs need no sums, so chunks are only compared until one is seen to differ. The
    // equal chunks before it then owe their share of the norms, for which the baseline is enough.
    share_chunks(chunk_count_, threads, [this](ChunkQueue& queue) { compare_chunks(queue); });
    if (differs_) {
      int64_t owing = chunk_count_;
      while (owing > 0 && chunks_[owing - 1].summed) --owing;
      share_chunks(owing, threads, [this](ChunkQueue& queue) { sum_equal_chunks(queue); });
    }
    Run total{};
    for (int64_t chunk = 0; chunk < chunk_count_; ++chunk) {
      total.append(chunks_[chunk].tally, chunks_[chunk].worst_block, integers_);
    }
    return total;
  }

  // The position in logical order of the worst element of a run that has a mismatch.
  int64_t worst_position(const Run& run) const {
    ChunkReader baseline(baseline_), target(target_);
    const Bytes x = baseline.read(run.worst_block / kChunkBytes);
    const Bytes y = target.read(run.worst_block / kChunkBytes);
    const size_t at = run.worst_block % kChunkBytes;
    const size_t size = std::min(block_bytes(dtype_), x.size - at);
    return run.worst_block / dtype_.itemsize +
           worst_in_block(dtype_, x.data + at, y.data + at, size, run.tally);
  }

 private:
  void compare_chunks(ChunkQueue& queue) {
    ChunkReader baseline(baseline_), target(target_);
    for (int64_t chunk; queue.take(chunk);) {
      const Bytes x = baseline.read(chunk), y = target.read(chunk);
      if (!differs_.load(std::memory_order_relaxed)) {
        const Scan scan = kernels_.scan(dtype_.encoding, x.data, y.data, x.size);
        if (!scan.differs) {
          Run& run = chunks_[chunk] = Run{};
          run.tally.nonfinite_baseline = run.tally.nonfinite_target =
              scan.nonfinite ? count_nonfinite(dtype_, x.data, x.size) : 0;
          continue;
        }
        differs_.store(true, std::memory_order_relaxed);
      }
      chunks_[chunk] = sum_chunk(chunk, x, y);
    }
  }

  void sum_equal_chunks(ChunkQueue& queue) {
    ChunkReader baseline(baseline_);
    for (int64_t chunk; queue.take(chunk);) {
      if (chunks_[chunk].summed) continue;
      const Bytes x = baseline.read(chunk);
      chunks_[chunk] = sum_chunk(chunk, x, x);
    }
  }

  Run sum_chunk(int64_t chunk, Bytes x, Bytes y) const {
    Run run{};
    run.summed = true;
    const size_t step = block_bytes(dtype_);
    for (size_t at = 0; at < x.size; at += step) {
      const size_t size = std::min(step, x.size - at);
      Tally tally;
      if (!kernels_.tally(dtype_, x.data + at, y.data + at, size, tolerance_, tally)) {
        tally = tally_block(dtype_, x.data + at, y.data + at, size, tolerance_);
      }
      run.append(tally, chunk * kChunkBytes + at, integers_);
    }
    return run;
  }

  const View& baseline_;
  const View& target_;
  const Tolerance* const tolerance_;
  const DType& dtype_;
  const bool integers_;
  const Kernels& kernels_;
  const int64_t chunk_count_;
  const std::unique_ptr<Run[]> chunks_;
  std::atomic<bool> differs_{false};
};

void check_arguments(const View& baseline, const View& target, const Tolerance* tolerance) {
  if (&baseline.dtype() != &target.dtype() || baseline.shape() != target.shape()) {
    throw std::invalid_argument("The baseline is " + baseline.type() + " but the target is " +
                                target.type() + ". A diff needs the same dtype and shape.");
  }
  const auto is_valid = [](double limit) { return limit >= 0 && limit < kInfinity; };
  if (tolerance && !(is_valid(tolerance->rtol) && is_valid(tolerance->atol))) {
    throw std::invalid_argument("rtol and atol must be finite and not negative.");
  }
}

Shape index_of(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return index;
}

}  // namespace

DiffStats diff(const View& baseline, const View& target, const Tolerance* tolerance, int threads) {
  const DefaultFloatMode float_mode;
  check_arguments(baseline, target, tolerance);
  Comparison comparison(baseline, target, tolerance);
  const Run total = comparison.total(threads);
  const Tally& tally = total.tally;

  DiffStats stats;
  stats.elements = baseline.elements();
  stats.mismatched = tally.mismatched;
  stats.nonfinite_mismatched = tally.nonfinite_mismatched;
  stats.nonfinite_baseline = tally.nonfinite_baseline;
  stats.nonfinite_target = tally.nonfinite_target;
  stats.outside_tolerance = tally.outside_tolerance;
  if (tally.mismatched == 0) return stats;

  stats.worst_index = index_of(comparison.worst_position(total), baseline.shape());
  if (tally.nonfinite_mismatched > 0) {
    // Infinity fails both `value <= limit` and `not value > limit`. NaN would pass the second.
    stats.max_abs = stats.mean_abs = stats.rel = stats.rel_l2 = kInfinity;
    stats.max_ulp.reset();
  } else if (tally.max_abs > 0) {
    stats.max_abs = tally.max_abs;
    stats.max_ulp = tally.max_ulp;
    stats.mean_abs = to_double(tally.distances / Scaled{static_cast<double>(stats.elements), 0});
    stats.rel =
        to_double(tally.squared_distances / (tally.baseline_squares + tally.target_squares));
    stats.rel_l2 = to_double(square_root(tally.squared_distances / tally.baseline_squares));
  }
  return stats;
}

}  // namespace unscathed
