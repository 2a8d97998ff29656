add_library(MoEFusePlugin MODULE Plugin.cpp)
set_target_properties(MoEFusePlugin PROPERTIES PREFIX "")
target_compile_definitions(MoEFusePlugin PRIVATE
  MOEFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(MoEFusePlugin PRIVATE MoEFusePipelines moefuse-mlir)
target_link_options(MoEFusePlugin PRIVATE LINKER:--no-undefined)
moefuse_install(MoEFusePlugin)
