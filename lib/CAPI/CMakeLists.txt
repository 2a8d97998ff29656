add_library(moefuse SHARED Compiler.cpp Describe.cpp)
add_dependencies(moefuse moefuse-headers)
target_compile_definitions(moefuse PRIVATE MOEFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(moefuse PRIVATE MoEFuseExecution moefuse-mlir)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
target_link_options(moefuse PRIVATE
  LINKER:--no-undefined "LINKER:--version-script=${exports}")
set_target_properties(moefuse PROPERTIES LINK_DEPENDS ${exports})

moefuse_install(moefuse)
