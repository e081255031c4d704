#include "gather.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "tile.h"
#include "widen.h"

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

void copy_widened(const View& view, int64_t first, int64_t end, const DType& dtype, uint8_t* to) {
  if (&dtype == &view.dtype()) return copy_elements(view, first, end, to);
  constexpr int64_t kBatch = 512;
  uint8_t narrow[kBatch * 16];
  while (first < end) {
    const int64_t count = std::min(kBatch, end - first);
    copy_elements(view, first, first + count, narrow);
    widen(view.dtype(), narrow, count, dtype, to);
    first += count;
    to += count * dtype.itemsize;
  }
}

void copy_from_tiles(const View& view, int64_t first, int64_t end, uint8_t* to) {
  for (const Tile& tile : *view.tiles()) {
    if (!tile.may_hold(first, end)) continue;
    const int64_t last = tile.elements_before(end);
    for (int64_t at = tile.elements_before(first); at < last;) {
      const int64_t run_end = std::min(last, tile.end_of_run(at));
      const int64_t place = tile.position_in_whole(at) - first;
      copy_widened(tile.view(), at, run_end, view.dtype(), to + place * view.dtype().itemsize);
      at = run_end;
    }
  }
}

// Where the elements at positions [first, end) lie side by side. Null if they do not.
const uint8_t* find_in_place(const View& view, int64_t first, int64_t end) {
  if (!view.tiles()) {
    const Axis columns = view.axes().back();
    const bool dense = columns.stride == static_cast<int64_t>(view.dtype().itemsize);
    const bool in_one_row = first % columns.size + (end - first) <= columns.size;
    return dense && in_one_row ? view.address(first) : nullptr;
  }
  for (const Tile& tile : *view.tiles()) {
    if (!tile.may_hold(first, end) || &tile.view().dtype() != &view.dtype()) continue;
    const int64_t from = tile.elements_before(first), to = tile.elements_before(end);
    if (to - from == end - first) return find_in_place(tile.view(), from, to);
  }
  return nullptr;
}

}  // namespace

void copy_elements(const View& view, int64_t first, int64_t end, uint8_t* to) {
  if (first == end) return;
  if (view.tiles()) return copy_from_tiles(view, first, end, to);
  gather_for(view.dtype().itemsize)(view, first, end, to);
}

int64_t chunk_count(const View& view) {
  return view.bytes() / kChunkBytes + (view.bytes() % kChunkBytes != 0);
}

Bytes ChunkReader::read(int64_t chunk) {
  const auto itemsize = static_cast<int64_t>(view_.dtype().itemsize);
  const int64_t size = std::min(kChunkBytes, view_.bytes() - chunk * kChunkBytes);
  const int64_t first = chunk * kChunkBytes / itemsize;
  const int64_t end = first + size / itemsize;
  if (const uint8_t* data = find_in_place(view_, first, end)) {
    return {data, static_cast<size_t>(size)};
  }
  if (!scratch_) scratch_.reset(new uint8_t[std::min(kChunkBytes, view_.bytes())]);
  copy_elements(view_, first, end, scratch_.get());
  return {scratch_.get(), static_cast<size_t>(size)};
}

}  // namespace unscathed
