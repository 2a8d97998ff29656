moefuse_library(MoEFuseDialectCAPI Dialect.cpp LINK MoEFusePipelines)

if(PROJECT_IS_TOP_LEVEL)
  add_library(moefuse SHARED Compiler.cpp Describe.cpp)
  add_dependencies(moefuse moefuse-headers)
  target_compile_definitions(moefuse PRIVATE MOEFUSE_VERSION="${PROJECT_VERSION}")
  target_link_libraries(moefuse PRIVATE MoEFuseExecution moefuse-mlir)
endif()
