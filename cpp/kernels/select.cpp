#include <atomic>
#include <cstdlib>
#include <stdexcept>

#include "kernels/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace unscathed {
namespace {

// An atomic rather than a guarded static, whose lock a fork() could leave held.
std::atomic<const Kernels*> active{nullptr};

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#ifdef __x86_64__
  unsigned eax, ebx, ecx, edx;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    supported.push_back(&kAvx512Kernels);
  }
  if (avx2) supported.push_back(&kAvx2Kernels);
#endif
#ifdef __aarch64__
  // Every AArch64 CPU has it.
  supported.push_back(&kNeonKernels);
#endif
  supported.push_back(&kPortableKernels);
  return supported;
}

const Kernels* kernels_named(std::string_view name, const std::string& source) {
  std::string choices;
  for (const Kernels* kernels : supported_kernels()) {
    if (name == kernels->name) return kernels;
    choices += (choices.empty() ? "" : ", ") + std::string(kernels->name);
  }
  const bool known = name == "avx512" || name == "avx2" || name == "neon";
  throw std::invalid_argument(source + "'" + std::string(name) + "' is " +
                              (known ? "not supported by this CPU" : "not a SIMD path") +
                              ". Use one of: " + choices + ".");
}

}  // namespace

std::vector<std::string> supported_paths() {
  std::vector<std::string> names;
  for (const Kernels* kernels : supported_kernels()) names.emplace_back(kernels->name);
  return names;
}

const Kernels& active_kernels() {
  const Kernels* current = active.load();
  if (current) return *current;
  const char* name = std::getenv("UNSCATHED_SIMD");
  const Kernels* chosen =
      name && *name ? kernels_named(name, "UNSCATHED_SIMD=") : supported_kernels().front();
  return active.compare_exchange_strong(current, chosen) ? *chosen : *current;
}

void force_path(std::string_view name) { active.store(kernels_named(name, "")); }

}  // namespace unscathed
