add_subdirectory(moe-opt)
add_subdirectory(moe-run)
# A plugin must share its host's copy of MLIR.
if(NOT MOEFUSE_STATIC_MLIR)
  add_subdirectory(plugin)
endif()
