cmake_minimum_required(VERSION 3.18...3.30)
project(unscathed LANGUAGES CXX)

option(UNSCATHED_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(UNSCATHED_PYTHON "Build the Python module as well as the C library" ON)

include(CheckCXXSourceCompiles)
include(CheckLinkerFlag)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

# Every path must round alike, so the compiler may neither fuse nor reorder arithmetic.
add_compile_options(-Wall -Wextra -fno-fast-math -ffp-contract=off)

if(UNSCATHED_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -O1 -g1 -fno-omit-frame-pointer)
  add_link_options(${sanitizers})
endif()

add_library(core STATIC
  cpp/block.cpp
  cpp/diff.cpp
  cpp/digest.cpp
  cpp/dtype.cpp
  cpp/gather.cpp
  cpp/parallel.cpp
  cpp/tile.cpp
  cpp/view.cpp
  cpp/widen.cpp
  cpp/xxh3.cpp
  cpp/kernels/portable.cpp
  cpp/kernels/select.cpp
)
target_include_directories(core PUBLIC cpp)
target_link_libraries(core PUBLIC Threads::Threads)

check_cxx_source_compiles("int main() { return __x86_64__; }" UNSCATHED_X86_64)
if(UNSCATHED_X86_64)
  target_sources(core PRIVATE cpp/kernels/avx2.cpp cpp/kernels/avx512.cpp)
  set_source_files_properties(cpp/kernels/avx2.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(cpp/kernels/avx512.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mfma;-mf16c")
endif()

check_cxx_source_compiles("int main() { return __aarch64__; }" UNSCATHED_AARCH64)
if(UNSCATHED_AARCH64)
  target_sources(core PRIVATE cpp/kernels/neon.cpp)
endif()

# Only `./nox -s neon` builds this.
add_executable(compare_paths EXCLUDE_FROM_ALL cpp/tests/compare_paths.cpp)
target_link_libraries(compare_paths PRIVATE core)

# The C library is loaded into other people's jobs, so it brings its own C++ runtime and exports
# nothing that could clash with theirs.
add_library(cabi MODULE cpp/bindings/cabi.cpp)
target_link_libraries(cabi PRIVATE core)
set_target_properties(cabi PROPERTIES PREFIX lib OUTPUT_NAME unscathed.1 SUFFIX .so)
set(self_contained
  -static-libstdc++ -static-libgcc
  "-Wl,--version-script=${PROJECT_SOURCE_DIR}/cpp/bindings/cabi.map"
)
check_linker_flag(CXX "${self_contained}" UNSCATHED_SELF_CONTAINED)
if(UNSCATHED_SELF_CONTAINED AND NOT UNSCATHED_SANITIZE)
  target_link_options(cabi PRIVATE ${self_contained})
endif()
install(TARGETS cabi LIBRARY DESTINATION unscathed/core)

if(UNSCATHED_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_native NO_EXTRAS cpp/bindings/python.cpp)
  target_link_libraries(_native PRIVATE core)
  target_compile_definitions(_native PRIVATE UNSCATHED_SANITIZED=$<BOOL:${UNSCATHED_SANITIZE}>)
  install(TARGETS _native LIBRARY DESTINATION unscathed/core)
endif()
