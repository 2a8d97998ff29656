# Finds the toolchain and NVIDIA's headers for a build that pip starts. It runs
# before project(), and keeps whatever the user has chosen.

function(moefuse_is_mlir_22 result directory)
  include(${directory}/MLIRConfigVersion.cmake)
  if(NOT PACKAGE_VERSION MATCHES "^22\\.")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# moefuse_need(<variable> <description>)
# Stops unless a search has set <variable>.
function(moefuse_need variable description)
  if(NOT ${variable})
    message(FATAL_ERROR "Building moefuse needs ${description}.\n"
      "On Debian or Ubuntu, this installs everything:\n"
      "  apt-get install clang-22 lld-22 llvm-22-dev libmlir-22-dev "
      "mlir-22-tools libzstd-dev zlib1g-dev\n"
      "Elsewhere, set MLIR_DIR to the lib/cmake/mlir of an MLIR 22.")
  endif()
endfunction()

# moefuse_use_headers(<variable> <distribution> <directory>)
# Sets <variable> to a directory of a wheel in build-system.requires.
function(moefuse_use_headers variable distribution directory)
  execute_process(COMMAND ${Python_EXECUTABLE} -c
    "import importlib.metadata as m; print(m.distribution('${distribution}').locate_file(''))"
    OUTPUT_VARIABLE site OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(site AND NOT DEFINED ${variable})
    set(${variable} ${site}/${directory} PARENT_SCOPE)
  endif()
endfunction()

if(NOT MLIR_DIR)
  set(MLIR_DIR $ENV{MLIR_DIR})
endif()
if(MLIR_DIR)
  set(mlir_search PATHS ${MLIR_DIR} NO_DEFAULT_PATH)
  set(mlir_wanted "MLIR 22, which is not in MLIR_DIR (${MLIR_DIR})")
else()
  set(mlir_search HINTS /usr/lib/llvm-22 PATHS /usr/local /usr
      ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH)
  set(mlir_wanted "MLIR 22, which was not found")
endif()
find_path(mlir_dir MLIRConfigVersion.cmake ${mlir_search} NO_CACHE
  PATH_SUFFIXES lib/cmake/mlir lib64/cmake/mlir VALIDATOR moefuse_is_mlir_22)
moefuse_need(mlir_dir "${mlir_wanted}")
set(MLIR_DIR ${mlir_dir})
cmake_path(SET llvm_bin NORMALIZE ${mlir_dir}/../../../bin)

find_program(tblgen mlir-tblgen PATHS ${llvm_bin} NO_DEFAULT_PATH NO_CACHE)
moefuse_need(tblgen "mlir-tblgen, which is not in ${llvm_bin}")

find_program(lld ld.lld HINTS ${llvm_bin} NO_CACHE)
moefuse_need(lld "the linker ld.lld, which was not found")
cmake_path(GET lld PARENT_PATH lld_directory)
add_link_options(-B${lld_directory})

# MLIR identifies a trait by the compiler's spelling of its name, so the default
# compiler will not do: the LLVM project's packages are built with clang.
if(NOT CMAKE_CXX_COMPILER AND "$ENV{CXX}" STREQUAL "")
  find_program(clangxx NAMES clang++-22 clang++ HINTS ${llvm_bin} NO_CACHE)
  moefuse_need(clangxx "clang++, or in CXX the compiler that built MLIR")
  set(CMAKE_CXX_COMPILER ${clangxx})
  find_program(clang NAMES clang-22 clang HINTS ${llvm_bin} NO_CACHE)
  if(clang AND NOT CMAKE_C_COMPILER AND "$ENV{CC}" STREQUAL "")
    set(CMAKE_C_COMPILER ${clang})
  endif()
endif()

moefuse_use_headers(MOEFUSE_CUDA_INCLUDE_DIR
  nvidia-cuda-runtime nvidia/cu13/include)
moefuse_use_headers(MOEFUSE_CUDNN_INCLUDE_DIR
  nvidia-cudnn-jit-cu13 nvidia/cudnn_jit/include)
moefuse_use_headers(MOEFUSE_CUDNN_FRONTEND_INCLUDE_DIR
  nvidia-cudnn-frontend include)
