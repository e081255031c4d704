// unscathed.core._native. _native.pyi describes it, and std::invalid_argument becomes UsageError.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <sys/mman.h>

#include <memory>
#include <stdexcept>

#include "diff.h"
#include "digest.h"
#include "formats.h"
#include "gather.h"
#include "kernels/kernels.h"
#include "tile.h"

namespace py = pybind11;

namespace unscathed {
namespace {

// While an export lasts, its owner can be neither freed, resized nor unmapped.
struct Export : Py_buffer {
  Export(py::handle owner, int flags) {
    if (PyObject_GetBuffer(owner.ptr(), this, flags) != 0) throw py::error_already_set();
  }
  Export(const Export&) = delete;
  ~Export() { PyBuffer_Release(this); }
};

struct HeldView {
  View view;
  std::unique_ptr<Export> memory;
  py::object parts = py::none();
};

// Unlike Python's mmap, it keeps no descriptor open: one tensor may span thousands of files.
struct Mapping {
  Mapping(int descriptor, size_t size)
      : data(mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0)), size(size) {
    if (data == MAP_FAILED) {
      PyErr_SetFromErrno(PyExc_OSError);
      throw py::error_already_set();
    }
  }
  Mapping(const Mapping&) = delete;
  ~Mapping() { munmap(data, size); }

  py::buffer_info buffer() const {
    return {static_cast<const uint8_t*>(data), static_cast<py::ssize_t>(size)};
  }

  void* const data;
  const size_t size;
};

HeldView view_of_buffer(py::handle buffer, const std::string& dtype, Shape shape,
                        const Strides& strides, int64_t offset) {
  auto memory = std::make_unique<Export>(buffer, PyBUF_SIMPLE);
  View view(memory->buf, memory->len, offset, dtype_named(dtype), std::move(shape), strides);
  return {std::move(view), std::move(memory)};
}

HeldView view_of_array(py::handle array, const std::string& name) {
  const DType& dtype = dtype_named(name);
  // The format is not asked for, since NumPy cannot write one for bfloat16 or float8.
  auto memory = std::make_unique<Export>(array, PyBUF_STRIDES);
  if (static_cast<size_t>(memory->itemsize) != dtype.itemsize) {
    throw std::invalid_argument("The array's elements are not the size of " + name + ".");
  }
  View view(memory->buf, dtype, Shape(memory->shape, memory->shape + memory->ndim),
            Strides(std::in_place, memory->strides, memory->strides + memory->ndim));
  return {std::move(view), std::move(memory)};
}

HeldView view_of_address(uintptr_t address, int64_t size, const std::string& dtype, Shape shape,
                         const Strides& strides, int64_t offset) {
  const auto* buffer = reinterpret_cast<const void*>(address);
  return {View(buffer, size, offset, dtype_named(dtype), std::move(shape), strides), nullptr};
}

HeldView view_of_tiles(const std::string& name, const Shape& shape, const py::tuple& parts,
                       const std::vector<Shape>& origins) {
  const DType& dtype = dtype_named(name);
  std::vector<Tile> tiles;
  for (size_t i = 0; i < parts.size(); ++i) {
    const View& part = parts[i].cast<const HeldView&>().view;
    if (part.elements() > 0) tiles.emplace_back(part, origins.at(i), dtype, shape);
  }
  return {View(dtype, shape, std::move(tiles)), nullptr, parts};
}

py::tuple to_tuple(const Shape& numbers) {
  py::tuple tuple(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) tuple[i] = numbers[i];
  return tuple;
}

template <class T>
py::object number_at(Integer<T>, const uint8_t* address, size_t) {
  return py::int_(load<T>(address));
}

template <class Format>
py::object number_at(Format, const uint8_t* address, size_t parts) {
  using Bits = typename Format::Bits;
  const double real = Format::value(load<Bits>(address));
  if (parts == 1) return py::float_(real);
  const double imaginary = Format::value(load<Bits>(address + sizeof(Bits)));
  return py::handle(reinterpret_cast<PyObject*>(&PyComplex_Type))(real, imaginary);
}

std::string element_bytes(const HeldView& held, int64_t first, int64_t count) {
  const View& view = held.view;
  if (first < 0 || count < 0 || count > view.elements() - first) {
    throw std::invalid_argument(view.type() + " has no element " + std::to_string(first) + ".");
  }
  std::string bytes(count * view.dtype().itemsize, '\0');
  copy_elements(view, first, first + count, reinterpret_cast<uint8_t*>(bytes.data()));
  return bytes;
}

py::object item(const HeldView& held, int64_t position) {
  const std::string bytes = element_bytes(held, position, 1);
  const DType& dtype = held.view.dtype();
  return with_format(dtype.encoding, [&](auto format) {
    return number_at(format, reinterpret_cast<const uint8_t*>(bytes.data()), dtype.parts);
  });
}

py::tuple diff_views(const HeldView& baseline, const HeldView& target,
                     std::optional<std::pair<double, double>> rtol_atol, int threads) {
  const Tolerance tolerance =
      rtol_atol ? Tolerance{rtol_atol->first, rtol_atol->second} : Tolerance{};
  DiffStats stats;
  {
    const py::gil_scoped_release released;
    stats = diff(baseline.view, target.view, rtol_atol ? &tolerance : nullptr, threads);
  }
  return py::make_tuple(
      stats.elements, stats.mismatched, stats.max_abs, stats.mean_abs, stats.rel, stats.rel_l2,
      stats.max_ulp ? py::cast(*stats.max_ulp) : py::cast(kInfinity),
      stats.worst_index ? py::object(to_tuple(*stats.worst_index)) : py::none(),
      stats.nonfinite_mismatched, stats.nonfinite_baseline, stats.nonfinite_target,
      rtol_atol ? py::cast(stats.outside_tolerance) : py::none());
}

void translate_error(std::exception_ptr error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const std::invalid_argument& invalid) {
    py::set_error(py::module_::import("unscathed.core.errors").attr("UsageError"), invalid.what());
  }
}

}  // namespace
}  // namespace unscathed

PYBIND11_MODULE(_native, module) {
  using namespace unscathed;
  py::register_local_exception_translator(translate_error);
  module.attr("SANITIZED") = static_cast<bool>(UNSCATHED_SANITIZED);

  py::class_<HeldView>(module, "View", py::module_local())
      .def_property_readonly("dtype", [](const HeldView& held) { return held.view.dtype().name; })
      .def_property_readonly("shape",
                             [](const HeldView& held) { return to_tuple(held.view.shape()); })
      .def("item", item)
      .def("element_bytes", [](const HeldView& held, int64_t first, int64_t count) {
        return py::bytes(element_bytes(held, first, count));
      });
  py::class_<Mapping>(module, "Mapping", py::buffer_protocol(), py::module_local())
      .def(py::init<int, size_t>())
      .def_buffer([](const Mapping& mapping) { return mapping.buffer(); });
  module.def("view_of_buffer", view_of_buffer);
  module.def("view_of_array", view_of_array);
  module.def("view_of_address", view_of_address);
  module.def("view_of_tiles", view_of_tiles);

  module.def(
      "digest", [](const HeldView& held, int threads) { return digest(held.view, threads); },
      py::call_guard<py::gil_scoped_release>());
  module.def("diff", diff_views);

  module.def("supported_paths", supported_paths);
  module.def("active_path", [] { return active_kernels().name; });
  module.def("force_path", force_path);
}
