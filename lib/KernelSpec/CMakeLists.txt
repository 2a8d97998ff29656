# Shared by the compiler and the runtime, so it sees neither MLIR nor CUDA.
add_library(MoEFuseKernelSpec STATIC KernelSpec.cpp Limits.cpp Tiling.cpp)
set_target_properties(MoEFuseKernelSpec PROPERTIES CXX_VISIBILITY_PRESET hidden)
