#include "bindings/cabi.h"

#include <cstdio>
#include <stdexcept>

#include "digest.h"

int unscathed_digest(const void* address, const char* dtype, size_t ndim, const int64_t* shape,
                     const int64_t* strides, int threads, char* out, size_t out_size) {
  using namespace unscathed;
  if (out == nullptr) return UNSCATHED_BAD_ARGUMENT;
  const auto reply = [&](int status, const char* text) {
    std::snprintf(out, out_size, "%s", text);
    return status;
  };
  try {
    if (out_size < 33) throw std::invalid_argument("out needs 33 bytes.");
    if (threads < 0) throw std::invalid_argument("threads must not be negative.");
    if (dtype == nullptr || (shape == nullptr && ndim > 0)) {
      throw std::invalid_argument("dtype and shape must not be NULL.");
    }
    const View view(address, dtype_named(dtype), Shape(shape, shape + ndim),
                    strides ? Strides(std::in_place, strides, strides + ndim) : std::nullopt);
    return reply(UNSCATHED_OK, digest(view, threads).c_str());
  } catch (const std::invalid_argument& error) {
    return reply(UNSCATHED_BAD_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return reply(UNSCATHED_FAILED, error.what());
  }
}
