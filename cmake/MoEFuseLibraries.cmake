# Finds MLIR and defines how the compiler's libraries are built against it.

# A host that adds moefuse as a subdirectory may have its MLIR already.
if(NOT TARGET MLIRIR)
  find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include(MoEFuseUpstream)

add_compile_options(-Wall -Wextra -Wno-unused-parameter -ffunction-sections
                    -fdata-sections -fvisibility-inlines-hidden)
include_directories(${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include)

# What every library of the compiler needs from MLIR. In moefuse's own build that
# is the headers: the final binary decides whether to link it shared or static.
add_library(MoEFuseUpstream INTERFACE)
if(NOT PROJECT_IS_TOP_LEVEL)
  moefuse_link_upstream(MoEFuseUpstream)
  target_include_directories(MoEFuseUpstream SYSTEM INTERFACE
    ${PROJECT_BINARY_DIR}/include)
  target_include_directories(MoEFuseUpstream INTERFACE
    ${PROJECT_SOURCE_DIR}/include)
endif()
moefuse_include_upstream(MoEFuseUpstream)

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
# A library of the compiler. Hosts know MoEFuseX as MoEFuse::X.
function(moefuse_library name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  string(REGEX REPLACE "^MoEFuse" MoEFuse:: alias ${name})
  add_library(${alias} ALIAS ${name})
  target_link_libraries(${name} PUBLIC ${ARG_LINK} MoEFuseUpstream)
  add_dependencies(${name} moefuse-headers)
endfunction()
