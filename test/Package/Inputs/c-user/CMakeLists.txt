# A project in C that knows nothing of MLIR.
cmake_minimum_required(VERSION 3.25)
project(CUser LANGUAGES C)

set(WANTED 0.1 CACHE STRING "The version, and any components")
find_package(MoEFuse ${WANTED} REQUIRED)

add_executable(runtime-only runtime-only.c)
target_link_libraries(runtime-only PRIVATE MoEFuse::Runtime)

add_executable(compile-and-run compile-and-run.c)
target_link_libraries(compile-and-run PRIVATE MoEFuse::Compiler)

add_custom_target(fused ALL
  COMMAND MoEFuse::moe-opt ${EXAMPLE} --moe-fuse=target=sm_90a -o fused.mlir)
