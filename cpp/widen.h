// Conversions that change no value, to int64 or to a type made of float32 or float64 numbers.
#pragma once

#include <cstdint>

#include "dtype.h"

namespace unscathed {

// Whether `wide` is `narrow`, or one of those types and holds all of `narrow`'s values.
bool widens_to(const DType& narrow, const DType& wide);

// Converts `count` elements between two different types for which widens_to holds.
void widen(const DType& narrow, const uint8_t* from, int64_t count, const DType& wide, uint8_t* to);

}  // namespace unscathed
