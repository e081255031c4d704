#include "view.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tile.h"

namespace unscathed {
namespace {

std::string bracketed(const std::vector<int64_t>& numbers) {
  std::string text = "[";
  for (int64_t number : numbers) {
    if (text.size() > 1) text += ',';
    text += std::to_string(number);
  }
  return text + "]";
}

// Adds an axis outside those in `axes`, which run from the innermost outwards.
void add_outer_axis(std::vector<View::Axis>& axes, View::Axis outer) {
  int64_t span;
  if (!axes.empty() && !__builtin_mul_overflow(axes.back().size, axes.back().stride, &span) &&
      span == outer.stride) {
    axes.back().size *= outer.size;
  } else {
    axes.push_back(outer);
  }
}

}  // namespace

std::string View::type() const { return dtype_->name + bracketed(shape_); }

std::string View::describe(const Strides& strides) const {
  return "A view of " + type() + (strides ? " with strides " + bracketed(*strides) : "");
}

View::View(const DType& dtype, Shape shape, const Strides& strides)
    : dtype_(&dtype), shape_(std::move(shape)) {
  const auto refuse = [&](const char* reason) {
    throw std::invalid_argument(describe(strides) + reason);
  };
  if (strides && strides->size() != shape_.size()) refuse(" needs one stride for each axis.");
  if (std::any_of(shape_.begin(), shape_.end(), [](int64_t size) { return size < 0; })) {
    refuse(" has a negative size.");
  }
  if (std::count(shape_.begin(), shape_.end(), 0) > 0) return;

  const auto itemsize = static_cast<int64_t>(dtype.itemsize);
  int64_t bytes = itemsize;
  highest_ = itemsize;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    const int64_t size = shape_[axis];
    if (size == 1) continue;
    const int64_t stride = strides ? (*strides)[axis] : bytes;
    int64_t& end = stride < 0 ? lowest_ : highest_;
    int64_t reach, extent;
    if (__builtin_mul_overflow(bytes, size, &bytes) ||
        __builtin_mul_overflow(size - 1, stride, &reach) ||
        __builtin_add_overflow(end, reach, &end) ||
        __builtin_sub_overflow(highest_, lowest_, &extent)) {
      refuse(" is too large: its size in bytes overflows 64 bits.");
    }
    add_outer_axis(axes_, {size, stride});
  }
  if (axes_.empty()) axes_.push_back({1, itemsize});
  std::reverse(axes_.begin(), axes_.end());
  elements_ = bytes / itemsize;
}

View::View(const void* first, const DType& dtype, Shape shape, const Strides& strides)
    : View(dtype, std::move(shape), strides) {
  point_at(first, 0);
}

View::View(const void* buffer, int64_t buffer_size, int64_t offset, const DType& dtype, Shape shape,
           const Strides& strides)
    : View(dtype, std::move(shape), strides) {
  // An empty slice may start past the end of its buffer, and reads nothing.
  if (offset < 0 || buffer_size < 0 ||
      (elements_ > 0 && (offset + lowest_ < 0 || highest_ > buffer_size - offset))) {
    throw std::invalid_argument(describe(strides) + " at offset " + std::to_string(offset) +
                                " reaches outside its buffer of " + std::to_string(buffer_size) +
                                " bytes.");
  }
  point_at(buffer, offset);
}

View::View(const DType& dtype, Shape shape, std::vector<Tile> tiles)
    : View(dtype, std::move(shape), Strides{}) {
  int64_t uncovered = elements_;
  for (const Tile& tile : tiles) {
    if (uncovered >= 0) uncovered -= tile.view().elements();
  }
  if (uncovered != 0) throw std::invalid_argument("The tiles do not add up to " + type() + ".");
  tiles_ = std::make_shared<const std::vector<Tile>>(std::move(tiles));
}

void View::point_at(const void* base, int64_t offset) {
  if (elements_ == 0) return;
  if (base == nullptr) {
    throw std::invalid_argument(describe({}) + " has a null address.");
  }
  first_ = static_cast<const uint8_t*>(base) + offset;
}

const uint8_t* View::address(int64_t position) const {
  int64_t offset = 0;
  for (size_t axis = axes_.size() - 1; axis > 0; --axis) {
    offset += position % axes_[axis].size * axes_[axis].stride;
    position /= axes_[axis].size;
  }
  return first_ + (offset + position * axes_[0].stride);
}

}  // namespace unscathed
