// The portable scan, with which the vector scan also finishes. Internal linkage, as in formats.h.
#pragma once

#include "formats.h"
#include "kernels/kernels.h"

namespace unscathed {
namespace {

template <class Format>
Scan scan_scalars(const uint8_t* x, const uint8_t* y, size_t size) {
  using Bits = typename Format::Bits;
  Bits differs = 0, nonfinite = 0;
  for (size_t at = 0; at < size; at += sizeof(Bits)) {
    const auto bits = load<Bits>(x + at);
    differs |= bits ^ load<Bits>(y + at);
    nonfinite |= Bits{Format::nonfinite(bits)};
  }
  return {differs != 0, nonfinite != 0};
}

}  // namespace
}  // namespace unscathed
