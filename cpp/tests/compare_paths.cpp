// Checks every SIMD path of this CPU against the portable one, with no need of Python, so that it
// runs under an emulator. Prints the paths, and then a digest of all results for comparing one
// architecture with another. Exits with 1 if a path disagrees.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <sstream>
#include <stdexcept>

#include "diff.h"
#include "digest.h"
#include "formats.h"
#include "kernels/kernels.h"

namespace unscathed {
namespace {

using Data = std::vector<uint8_t>;

// Only its raw output is used, which is the same in every standard library.
std::mt19937_64 random_bits;
std::string all_results;
int cases = 0;

// A copy of the data that ends `slack` bytes before a page that cannot be read.
class Guarded {
 public:
  Guarded(const Data& data, size_t slack) {
    const size_t page = sysconf(_SC_PAGESIZE);
    size_ = ((data.size() + slack) / page + 2) * page;
    base_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base_ == MAP_FAILED) throw std::runtime_error("Cannot map memory.");
    uint8_t* guard = static_cast<uint8_t*>(base_) + size_ - page;
    if (mprotect(guard, page, PROT_NONE) != 0) throw std::runtime_error("Cannot guard a page.");
    first_ = guard - slack - data.size();
    std::copy(data.begin(), data.end(), first_);
  }
  Guarded(const Guarded&) = delete;
  ~Guarded() { munmap(base_, size_); }

  View view(const DType& dtype, size_t count) const {
    return View(first_, dtype, {static_cast<int64_t>(count)}, std::nullopt);
  }

 private:
  size_t size_;
  void* base_;
  uint8_t* first_;
};

template <class Work>
void on_every_path(const std::string& name, Work work) {
  force_path("portable");
  const std::string expected = work();
  for (const std::string& path : supported_paths()) {
    if (path == "portable") continue;
    force_path(path);
    if (const std::string found = work(); found != expected) {
      throw std::runtime_error(name + "\n  portable: " + expected + "\n  " + path + ": " + found);
    }
  }
  all_results += expected;
  ++cases;
}

std::string text_of(const DiffStats& stats) {
  std::ostringstream text;
  text << std::hexfloat << stats.mismatched << ' ' << stats.max_abs << ' ' << stats.mean_abs << ' '
       << stats.rel << ' ' << stats.rel_l2 << ' ' << stats.max_ulp.value_or(-1) << ' '
       << stats.worst_index.value_or(Shape{-1})[0] << ' ' << stats.nonfinite_mismatched << ' '
       << stats.nonfinite_baseline << ' ' << stats.nonfinite_target << ' '
       << stats.outside_tolerance;
  return text.str();
}

enum class Values { kAnyBits, kFinite, kNearOne };

Data numbers(const DType& dtype, size_t count, Values values) {
  Data data(count * dtype.itemsize);
  with_format(dtype.encoding, [&](auto format) {
    using Bits = typename decltype(format)::Bits;
    constexpr int kWidth = 8 * sizeof(Bits);
    for (size_t at = 0; at < data.size(); at += sizeof(Bits)) {
      Bits bits;
      do {
        bits = Bits(random_bits());
        if (values == Values::kNearOne && !format.kIsInteger) {
          // The exponent starts 011 or, if it has 8 bits or more, 0111.
          const int fixed = kWidth > 16 || dtype.encoding == Encoding::kBFloat16 ? 3 : 2;
          const Bits ones = Bits(((Bits{1} << fixed) - 1) << (kWidth - 2 - fixed));
          bits = Bits((bits | ones) & ~(kSignBit<Bits> >> 1));
        }
      } while (values != Values::kAnyBits && format.nonfinite(bits));
      std::memcpy(&data[at], &bits, sizeof bits);
    }
  });
  return data;
}

void compare_digests() {
  const DType& bytes = dtype_named("uint8");
  const auto check = [&](size_t size) {
    const Guarded data(numbers(bytes, size, Values::kAnyBits), size % 2 * 5);
    on_every_path("The digest of " + std::to_string(size) + " bytes",
                  [&] { return digest(data.view(bytes, size), 2); });
  };
  for (size_t size = 0; size <= 2200; ++size) check(size);
  for (size_t size : {262143, 262144, 262145, 5000001}) check(size);
}

void compare_diffs(const DType& dtype, size_t count, Values values) {
  const Data baseline = numbers(dtype, count, values), other = numbers(dtype, count, values);
  const Tolerance tolerance{0.7, 0.3};
  // No element differs, one, a third, and all.
  for (size_t every : {size_t{0}, count, size_t{3}, size_t{1}}) {
    Data target = baseline;
    for (size_t i = every ? random_bits() % every : count; i < count; i += every) {
      std::memcpy(&target[i * dtype.itemsize], &other[i * dtype.itemsize], dtype.itemsize);
    }
    const Guarded x(baseline, 0), y(target, every % 2 * 3);
    const View a = x.view(dtype, count), b = y.view(dtype, count);
    on_every_path(
        "The diff of " + a.type() + " in which every " + std::to_string(every) + " differ",
        [&] { return text_of(diff(a, b, nullptr, 2)) + text_of(diff(a, b, &tolerance, 2)); });
  }
}

// A path that declined every block would agree with the portable one, and prove nothing.
void require_kernels_take_ordinary_blocks(const DType& dtype) {
  if (dtype.parts != 1 || dtype.encoding == Encoding::kInt64 ||
      dtype.encoding == Encoding::kUInt64) {
    return;
  }
  const Data x = numbers(dtype, kBlockNumbers, Values::kNearOne);
  const Data y = numbers(dtype, kBlockNumbers, Values::kNearOne);
  for (const std::string& path : supported_paths()) {
    force_path(path);
    Tally tally;
    if (path != "portable" &&
        !active_kernels().tally(dtype, x.data(), y.data(), x.size(), nullptr, tally)) {
      throw std::runtime_error(path + " declines an ordinary block of " + dtype.name);
    }
  }
}

void compare_paths(const std::vector<std::string>& dtypes) {
  compare_digests();
  for (const std::string& name : dtypes) {
    const DType& dtype = dtype_named(name);
    require_kernels_take_ordinary_blocks(dtype);
    for (Values values : {Values::kAnyBits, Values::kFinite, Values::kNearOne}) {
      for (size_t count : {1, 63, 64, 65, 576, 2048, 2048, 2112, 10243, 140032}) {
        compare_diffs(dtype, count, values);
      }
    }
  }
  force_path("portable");
  const Shape size{static_cast<int64_t>(all_results.size())};
  const View results(all_results.data(), dtype_named("uint8"), size, std::nullopt);
  for (const std::string& path : supported_paths()) std::printf("%s ", path.c_str());
  std::printf("\n%d cases, with the digest %s\n", cases, digest(results, 1).c_str());
}

}  // namespace
}  // namespace unscathed

// The arguments are the dtypes to diff.
int main(int count, char** arguments) {
  try {
    unscathed::compare_paths({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
