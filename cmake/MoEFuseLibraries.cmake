# Finds MLIR and defines how the compiler's libraries are built against it.

find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

add_compile_options(-Wall -Wextra -Wno-unused-parameter -ffunction-sections
                    -fdata-sections -fvisibility-inlines-hidden)
include_directories(${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include)

# Every TableGen target is a dependency of this one.
add_custom_target(moefuse-headers)

# moefuse_tablegen(<name> <file.td> <output> <flag> [<output> <flag>]...)
function(moefuse_tablegen name source)
  set(LLVM_TARGET_DEFINITIONS ${source})
  while(ARGN)
    list(POP_FRONT ARGN output flag)
    mlir_tablegen(${output} ${flag} EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS})
  endwhile()
  add_public_tablegen_target(${name})
  add_dependencies(moefuse-headers ${name})
endfunction()

# moefuse_library(<name> <source>... [LINK <moefuse library>...])
# A library of the compiler. It sees MLIR's headers; the final binary decides
# whether MLIR is linked shared or static.
function(moefuse_library name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_include_directories(${name} SYSTEM PUBLIC ${MLIR_INCLUDE_DIRS})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  add_dependencies(${name} moefuse-headers)
endfunction()
