/* The digest for callers that cannot load the Python module. It is exported by libunscathed.1.so,
 * which is safe to call from several threads and after fork(). */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { UNSCATHED_OK = 0, UNSCATHED_BAD_ARGUMENT = 1, UNSCATHED_FAILED = 2 };

/* Digests the tensor whose first element is at `address`. The caller vouches for the memory.
 *
 * `shape` and `strides` have `ndim` entries. Strides are in bytes, and NULL means row-major.
 * `threads` is an upper limit, and 0 means one per CPU.
 *
 * Writes a NUL-terminated text to `out`, which must hold at least 33 bytes: 32 hex characters on
 * UNSCATHED_OK, and otherwise as much of the error message as fits. */
__attribute__((visibility("default"))) int unscathed_digest(const void* address, const char* dtype,
                                                            size_t ndim, const int64_t* shape,
                                                            const int64_t* strides, int threads,
                                                            char* out, size_t out_size);

#ifdef __cplusplus
}
#endif
