add_subdirectory(moe-opt)
# A plugin must share its host's copy of MLIR.
if(NOT MOEFUSE_STATIC_MLIR)
  add_subdirectory(plugin)
endif()
