// A view that fills one box of a larger tensor, as a rank's shard does.
//
// Positions count elements in logical order, either in the whole or in the tile. A run is a stretch
// of the tile's elements that are neighbours in the whole too.
#pragma once

#include <cstdint>

#include "view.h"

namespace unscathed {

class Tile {
 public:
  // `view` must have elements. Throws std::invalid_argument if it sticks out of the whole, is
  // itself joined, or has a dtype that does not widen to the whole's.
  Tile(View view, Shape origin, const DType& whole_dtype, const Shape& whole_shape);

  const View& view() const { return view_; }

  // False if none of the whole's positions [first, end) is in the tile.
  bool may_hold(int64_t first, int64_t end) const { return first <= last_ && first_ < end; }

  // How many of the tile's elements come before a position in the whole.
  int64_t elements_before(int64_t position) const;

  int64_t position_in_whole(int64_t at) const;
  int64_t end_of_run(int64_t at) const { return (at / run_ + 1) * run_; }

 private:
  View view_;
  Shape origin_;
  Shape whole_steps_;  // How far a position in the whole moves along each axis.
  int64_t run_ = 1;
  int64_t first_;
  int64_t last_;
};

}  // namespace unscathed
