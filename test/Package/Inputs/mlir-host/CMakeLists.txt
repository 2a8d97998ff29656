# A compiler with an MLIR of its own, which takes moefuse from an installation
# or, given MOEFUSE_SOURCE_DIR, builds it.
cmake_minimum_required(VERSION 3.25)
set(LANGUAGES C CXX CACHE STRING "The languages to enable")
project(MLIRHost LANGUAGES ${LANGUAGES})

if(MOEFUSE_SOURCE_DIR)
  find_package(MLIR REQUIRED CONFIG)
  add_subdirectory(${MOEFUSE_SOURCE_DIR} moefuse)
else()
  find_package(MoEFuse 0.1 REQUIRED COMPONENTS MLIR)
endif()

add_executable(cpp-host cpp-host.cpp)
target_link_libraries(cpp-host PRIVATE MoEFuse::Pipelines ${ALSO_LINK})
if(NOT MLIR_LINK_MLIR_DYLIB)
  target_link_libraries(cpp-host PRIVATE MLIRParser)
endif()

add_executable(c-host c-host.c)
target_compile_options(c-host PRIVATE -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(c-host PRIVATE MoEFuse::DialectCAPI MLIRCAPIIR)

add_custom_target(host-ops
  COMMAND ${MLIR_TABLEGEN_EXE} -gen-op-decls -dialect=host -o HostOps.h.inc
          -I${MLIR_INCLUDE_DIRS} -I${MoEFuse_INCLUDE_DIRS}
          ${PROJECT_SOURCE_DIR}/HostOps.td)
