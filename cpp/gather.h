// Presents any view as consecutive bytes in logical order, a chunk at a time.
#pragma once

#include <cstdint>
#include <memory>

#include "view.h"

namespace unscathed {

// Part of the digest's definition, and of the diff's order of summation. It cannot change.
constexpr int64_t kChunkBytes = 256 * 1024;

// Every chunk is kChunkBytes long, except that the last may be shorter. An empty view has none.
int64_t chunk_count(const View& view);

struct Bytes {
  const uint8_t* data;
  size_t size;
};

// Copies the elements at positions [first, end), which must be in range.
void copy_elements(const View& view, int64_t first, int64_t end, uint8_t* to);

// One thread's access to a view's chunks. It copies only those that are scattered.
class ChunkReader {
 public:
  explicit ChunkReader(const View& view) : view_(view) {}

  // The result is valid until the next call.
  Bytes read(int64_t chunk);

 private:
  const View& view_;
  std::unique_ptr<uint8_t[]> scratch_;
};

}  // namespace unscathed
