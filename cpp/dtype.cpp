#include "dtype.h"

#include <stdexcept>
#include <string>

namespace unscathed {
namespace {

constexpr DType kDTypes[] = {
    {"float32", 4, Encoding::kFloat32, 1},
    {"bfloat16", 2, Encoding::kBFloat16, 1},
    {"float16", 2, Encoding::kFloat16, 1},
    {"float64", 8, Encoding::kFloat64, 1},
    {"float8_e4m3fn", 1, Encoding::kE4M3Fn, 1},
    {"float8_e4m3fnuz", 1, Encoding::kE4M3Fnuz, 1},
    {"float8_e5m2", 1, Encoding::kE5M2, 1},
    {"float8_e5m2fnuz", 1, Encoding::kE5M2Fnuz, 1},
    {"float8_e8m0fnu", 1, Encoding::kE8M0Fnu, 1},
    {"complex32", 4, Encoding::kFloat16, 2},
    {"complex64", 8, Encoding::kFloat32, 2},
    {"complex128", 16, Encoding::kFloat64, 2},
    {"int8", 1, Encoding::kInt8, 1},
    {"int16", 2, Encoding::kInt16, 1},
    {"int32", 4, Encoding::kInt32, 1},
    {"int64", 8, Encoding::kInt64, 1},
    {"uint8", 1, Encoding::kUInt8, 1},
    {"uint16", 2, Encoding::kUInt16, 1},
    {"uint32", 4, Encoding::kUInt32, 1},
    {"uint64", 8, Encoding::kUInt64, 1},
    {"bool", 1, Encoding::kUInt8, 1},
};

}  // namespace

const DType& dtype_named(std::string_view name) {
  for (const DType& dtype : kDTypes) {
    if (name == dtype.name) return dtype;
  }
  std::string known;
  for (const DType& dtype : kDTypes) known += (known.empty() ? "" : ", ") + std::string(dtype.name);
  throw std::invalid_argument("The dtype '" + std::string(name) +
                              "' is not supported. Use one of: " + known + ".");
}

}  // namespace unscathed
