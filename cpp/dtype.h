// The element types. An element is one number, or two for a complex type.
#pragma once

#include <cstddef>
#include <string_view>

namespace unscathed {

// How one number is stored. formats.h says what the bits mean.
enum class Encoding {
  kFloat64,
  kFloat32,
  kFloat16,
  kBFloat16,
  kE4M3Fn,
  kE4M3Fnuz,
  kE5M2,
  kE5M2Fnuz,
  kE8M0Fnu,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
};

struct DType {
  const char* name;
  size_t itemsize;
  Encoding encoding;
  size_t parts;  // Numbers in one element.
};

// Finds a dtype by its torch name. There is one object per dtype, so addresses compare.
// Throws std::invalid_argument for an unknown name.
const DType& dtype_named(std::string_view name);

}  // namespace unscathed
