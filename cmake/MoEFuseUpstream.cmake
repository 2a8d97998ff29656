# Shared by the installed package and by builds that add moefuse as a
# subdirectory. MLIR has been found.

# moefuse_link_upstream(<interface target>)
# Makes a target bring the parts of the host's MLIR that the dialect and the
# passes use. A process must hold one copy of MLIR, so upstream's
# MLIR_LINK_MLIR_DYLIB says whether that is libMLIR or the archives.
function(moefuse_link_upstream target)
  if(MLIR_LINK_MLIR_DYLIB)
    target_link_libraries(${target} INTERFACE MLIR LLVM)
    return()
  endif()
  target_link_libraries(${target} INTERFACE
    MLIRAffineToStandard
    MLIRArithToLLVM
    MLIRArithTransforms
    MLIRBufferizationPipelines
    MLIRControlFlowToLLVM
    MLIRFuncInlinerExtension
    MLIRFuncToLLVM
    MLIRLinalgTransforms
    MLIRMathToLibm
    MLIRMathToLLVM
    MLIRMemRefToLLVM
    MLIRMemRefTransforms
    MLIRSCFToControlFlow
    MLIRSCFTransforms
    MLIRTensorInferTypeOpInterfaceImpl
    MLIRTensorTransforms
    MLIRTransforms)
endfunction()

# moefuse_include_upstream(<interface target>)
# Makes a target bring what it takes to compile against MLIR's headers.
function(moefuse_include_upstream target)
  foreach(directory IN LISTS MLIR_INCLUDE_DIRS LLVM_INCLUDE_DIRS)
    target_include_directories(${target} SYSTEM INTERFACE
      $<BUILD_INTERFACE:${directory}>)
  endforeach()
  target_compile_features(${target} INTERFACE cxx_std_17)
  if(NOT LLVM_ENABLE_RTTI)
    target_compile_options(${target} INTERFACE
      $<$<COMPILE_LANGUAGE:CXX>:-fno-rtti>)
  endif()
endfunction()
