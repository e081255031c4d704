#include "gather.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace unscathed {
namespace {

using Axis = View::Axis;

template <int64_t kItemsize>
void copy_row(const uint8_t* from, Axis columns, uint8_t* to) {
  if (columns.stride == kItemsize) {
    std::memcpy(to, from, columns.size * kItemsize);
    return;
  }
  for (int64_t column = 0; column < columns.size; ++column) {
    std::memcpy(to + column * kItemsize, from + column * columns.stride, kItemsize);
  }
}

template <int64_t kItemsize>
void copy_rows(const uint8_t* from, Axis rows, Axis columns, uint8_t* to) {
  // In a transposed matrix, neighbouring rows share cache lines. Narrow strips use each line up
  // before it is evicted.
  constexpr int64_t kStrip = 8;
  const int64_t row_bytes = columns.size * kItemsize;
  int64_t column = 0;
  if (std::abs(rows.stride) < std::abs(columns.stride) && columns.stride != kItemsize) {
    for (; column + kStrip <= columns.size; column += kStrip) {
      for (int64_t row = 0; row < rows.size; ++row) {
        copy_row<kItemsize>(from + (row * rows.stride + column * columns.stride),
                            {kStrip, columns.stride}, to + row * row_bytes + column * kItemsize);
      }
    }
  }
  for (int64_t row = 0; row < rows.size && column < columns.size; ++row) {
    copy_row<kItemsize>(from + (row * rows.stride + column * columns.stride),
                        {columns.size - column, columns.stride},
                        to + row * row_bytes + column * kItemsize);
  }
}

// Copies the elements at positions [position, end).
template <int64_t kItemsize>
void gather(const View& view, int64_t position, int64_t end, uint8_t* to) {
  const std::vector<Axis>& axes = view.axes();
  const Axis columns = axes.back();
  const Axis rows = axes.size() > 1 ? axes[axes.size() - 2] : Axis{1, 0};
  while (position < end) {
    const int64_t column = position % columns.size;
    const int64_t row = position / columns.size % rows.size;
    const int64_t whole_rows = std::min(rows.size - row, (end - position) / columns.size);
    int64_t copied;
    if (column == 0 && whole_rows > 0) {
      copied = whole_rows * columns.size;
      copy_rows<kItemsize>(view.address(position), {whole_rows, rows.stride}, columns, to);
    } else {
      copied = std::min(columns.size - column, end - position);
      copy_row<kItemsize>(view.address(position), {copied, columns.stride}, to);
    }
    position += copied;
    to += copied * kItemsize;
  }
}

auto gather_for(int64_t itemsize) {
  switch (itemsize) {
    case 1:
      return gather<1>;
    case 2:
      return gather<2>;
    case 4:
      return gather<4>;
    case 8:
      return gather<8>;
    default:
      return gather<16>;
  }
}

}  // namespace

int64_t chunk_count(const View& view) {
  return view.bytes() / kChunkBytes + (view.bytes() % kChunkBytes != 0);
}

Bytes ChunkReader::read(int64_t chunk) {
  const auto itemsize = static_cast<int64_t>(view_.dtype().itemsize);
  const int64_t size = std::min(kChunkBytes, view_.bytes() - chunk * kChunkBytes);
  const int64_t first = chunk * kChunkBytes / itemsize;
  const int64_t count = size / itemsize;
  const Axis columns = view_.axes().back();
  if (columns.stride == itemsize && first % columns.size + count <= columns.size) {
    return {view_.address(first), static_cast<size_t>(size)};
  }
  if (!scratch_) scratch_.reset(new uint8_t[std::min(kChunkBytes, view_.bytes())]);
  gather_for(itemsize)(view_, first, first + count, scratch_.get());
  return {scratch_.get(), static_cast<size_t>(size)};
}

}  // namespace unscathed
