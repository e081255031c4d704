#include "widen.h"

#include <cstring>

#include "formats.h"

namespace unscathed {
namespace {

template <class Wide, class Format>
void widen_numbers(const uint8_t* from, int64_t count, uint8_t* to) {
  using Bits = typename Format::Bits;
  for (int64_t i = 0; i < count; ++i) {
    const auto number = static_cast<Wide>(Format::value(load<Bits>(from + i * sizeof(Bits))));
    std::memcpy(to + i * sizeof number, &number, sizeof number);
  }
}

}  // namespace

bool widens_to(const DType& narrow, const DType& wide) {
  if (&narrow == &wide) return true;
  if (narrow.parts != wide.parts || narrow.itemsize >= wide.itemsize) return false;
  if (wide.encoding == Encoding::kInt64) {
    return with_format(narrow.encoding, [](auto format) { return format.kIsInteger; });
  }
  return wide.encoding == Encoding::kFloat32 || wide.encoding == Encoding::kFloat64;
}

void widen(const DType& narrow, const uint8_t* from, int64_t count, const DType& wide,
           uint8_t* to) {
  count *= narrow.parts;
  with_format(narrow.encoding, [&](auto format) {
    using Format = decltype(format);
    if (wide.encoding == Encoding::kFloat32) return widen_numbers<float, Format>(from, count, to);
    if (wide.encoding == Encoding::kFloat64) return widen_numbers<double, Format>(from, count, to);
    if constexpr (Format::kIsInteger) widen_numbers<int64_t, Format>(from, count, to);
  });
}

}  // namespace unscathed
