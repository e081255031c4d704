#include "tile.h"

#include <stdexcept>
#include <utility>

#include "widen.h"

namespace unscathed {

Tile::Tile(View view, Shape origin, const DType& whole_dtype, const Shape& whole_shape)
    : view_(std::move(view)), origin_(std::move(origin)), whole_steps_(whole_shape.size()) {
  const Shape& shape = view_.shape();
  const auto refuse = [&](const std::string& reason) {
    throw std::invalid_argument("A tile of " + view_.type() + reason);
  };
  if (view_.tiles()) refuse(" is itself joined.");
  if (!widens_to(view_.dtype(), whole_dtype)) {
    refuse(std::string(" does not widen to ") + whole_dtype.name + ".");
  }
  if (shape.size() != whole_shape.size() || origin_.size() != shape.size()) {
    refuse(" has another number of axes than the whole.");
  }
  int64_t step = 1;
  bool split = false;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t size = whole_shape[axis];
    if (size < shape[axis] || origin_[axis] < 0 || origin_[axis] > size - shape[axis]) {
      refuse(" sticks out of the whole.");
    }
    whole_steps_[axis] = step;
    if (__builtin_mul_overflow(step, size, &step)) refuse(" is part of too large a whole.");
    if (!split) run_ *= shape[axis];
    split = split || shape[axis] != size;
  }
  first_ = position_in_whole(0);
  last_ = position_in_whole(view_.elements() - 1);
}

int64_t Tile::elements_before(int64_t position) const {
  const Shape& shape = view_.shape();
  if (position > last_) return view_.elements();
  int64_t before = 0;
  int64_t inner = view_.elements();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t index = position / whole_steps_[axis] - origin_[axis];
    if (index < 0) break;
    if (index >= shape[axis]) return before + inner;
    inner /= shape[axis];
    before += index * inner;
    position %= whole_steps_[axis];
  }
  return before;
}

int64_t Tile::position_in_whole(int64_t at) const {
  const Shape& shape = view_.shape();
  int64_t position = 0;
  for (size_t axis = shape.size(); axis-- > 0; at /= shape[axis]) {
    position += (origin_[axis] + at % shape[axis]) * whole_steps_[axis];
  }
  return position;
}

}  // namespace unscathed
