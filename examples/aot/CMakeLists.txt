# cmake -S examples/aot -B build-aot -DCMAKE_PREFIX_PATH=<moefuse's prefix> \
#       -DLAYER_TARGET=sm_90a
# cmake --build build-aot && build-aot/layer

cmake_minimum_required(VERSION 3.25)
project(MoEFuseAheadOfTime LANGUAGES CXX)

set(LAYER_TARGET sm_90a CACHE STRING "A GPU's target, or cpu")

find_package(MoEFuse REQUIRED)

set(source ${CMAKE_CURRENT_SOURCE_DIR}/layer.mlir)
add_custom_command(OUTPUT layer.o layer.h
  COMMAND MoEFuse::moe-compile ${source} --target=${LAYER_TARGET} --strict
          -o layer.o --header=layer.h
  # The runtime has the kernels' source.
  DEPENDS ${source} MoEFuse::moe-compile $<TARGET_FILE:MoEFuse::Runtime>
  VERBATIM)

add_executable(layer main.cpp layer.o layer.h)
target_compile_features(layer PRIVATE cxx_std_17)
target_include_directories(layer PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(layer PRIVATE MoEFuse::Runtime m)

if(NOT LAYER_TARGET STREQUAL "cpu")
  # Only for the program's own memory and stream.
  find_package(CUDAToolkit 12 REQUIRED)
  target_compile_definitions(layer PRIVATE LAYER_ON_GPU)
  target_link_libraries(layer PRIVATE CUDA::cudart_static)
endif()
