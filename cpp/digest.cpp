#include "digest.h"

#include <algorithm>
#include <memory>

#include "gather.h"
#include "parallel.h"
#include "xxh3.h"

namespace unscathed {

std::string digest(const View& view, int threads) {
  const Kernels& kernels = active_kernels();
  const std::string header = view.type();
  const int64_t chunks = chunk_count(view);
  const size_t size = header.size() + chunks * xxh3::kHashBytes;
  const std::unique_ptr<uint8_t[]> message(new uint8_t[size]);
  uint8_t* const hashes = std::copy(header.begin(), header.end(), message.get());

  share_chunks(chunks, threads, [&](ChunkQueue& queue) {
    ChunkReader reader(view);
    for (int64_t chunk; queue.take(chunk);) {
      const Bytes bytes = reader.read(chunk);
      xxh3::hash(kernels, bytes.data, bytes.size, hashes + chunk * xxh3::kHashBytes);
    }
  });

  uint8_t root[xxh3::kHashBytes];
  xxh3::hash(kernels, message.get(), size, root);
  std::string hex;
  hex.reserve(2 * sizeof root);
  for (uint8_t byte : root) {
    hex += "0123456789abcdef"[byte >> 4];
    hex += "0123456789abcdef"[byte & 15];
  }
  return hex;
}

}  // namespace unscathed
