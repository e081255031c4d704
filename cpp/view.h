// A tensor in memory that someone else owns. Strides are in bytes, of any sign and alignment.
// "Logical order" is row-major over the shape, whatever the strides.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dtype.h"

namespace unscathed {

using Shape = std::vector<int64_t>;
using Strides = std::optional<std::vector<int64_t>>;  // Row-major when absent.

class Tile;

// The constructors throw std::invalid_argument for a layout that is malformed or overflows.
class View {
 public:
  struct Axis {
    int64_t size;
    int64_t stride;
  };

  // Trusts that every element, counted from the first one's address, is readable.
  View(const void* first, const DType& dtype, Shape shape, const Strides& strides);

  // Checks that every element lies inside the buffer.
  View(const void* buffer, int64_t buffer_size, int64_t offset, const DType& dtype, Shape shape,
       const Strides& strides);

  // Joins tiles, which the caller has checked not to overlap. Such a view has no addresses of its
  // own, and is read through gather.h.
  View(const DType& dtype, Shape shape, std::vector<Tile> tiles);

  // Null unless the view was joined.
  const std::vector<Tile>* tiles() const { return tiles_.get(); }

  const DType& dtype() const { return *dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t elements() const { return elements_; }
  int64_t bytes() const { return elements_ * static_cast<int64_t>(dtype_->itemsize); }

  // The dtype and shape as "float32[2,3]". Part of the digest's definition.
  std::string type() const;

  // The fewest axes that visit the same addresses in the same order; at least one unless empty.
  const std::vector<Axis>& axes() const { return axes_; }

  // The address of the element at a position in logical order, which must be in range.
  const uint8_t* address(int64_t position) const;

 private:
  View(const DType& dtype, Shape shape, const Strides& strides);
  std::string describe(const Strides& strides) const;
  void point_at(const void* base, int64_t offset);

  const uint8_t* first_ = nullptr;
  const DType* dtype_;
  Shape shape_;
  std::vector<Axis> axes_;
  std::shared_ptr<const std::vector<Tile>> tiles_;
  int64_t elements_ = 0;
  int64_t lowest_ = 0;  // The elements occupy [first_ + lowest_, first_ + highest_).
  int64_t highest_ = 0;
};

}  // namespace unscathed
