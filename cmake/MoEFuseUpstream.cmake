# Shared by the installed package and by builds that add moefuse as a
# subdirectory. MLIR has been found.

# moefuse_declare_dylib(<target> <ON or OFF>)
# Says whether a target brings libMLIR or MLIR's archives. CMake then refuses a
# binary with both, which would link, and fail in obscure ways when it runs.
function(moefuse_declare_dylib target value)
  set_target_properties(${target} PROPERTIES
    COMPATIBLE_INTERFACE_BOOL MLIR_LINK_MLIR_DYLIB
    INTERFACE_MLIR_LINK_MLIR_DYLIB ${value})
endfunction()

# moefuse_link_upstream(<interface target>)
# Makes a target bring the parts of the host's MLIR that the dialect and the
# passes use. A process must hold one copy of MLIR, so upstream's
# MLIR_LINK_MLIR_DYLIB says whether that is libMLIR or the archives.
function(moefuse_link_upstream target)
  if(MLIR_LINK_MLIR_DYLIB)
    target_link_libraries(${target} INTERFACE MLIR LLVM)
    return()
  endif()
  moefuse_declare_dylib(${target} OFF)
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

# MLIR knows a trait by its name in __PRETTY_FUNCTION__, which GCC and Clang
# spell differently. Code from the other compiler links, and then misses traits.
function(moefuse_check_upstream_compiler)
  get_target_property(imported MLIRIR IMPORTED)
  if(NOT imported)
    return()
  endif()
  get_target_property(library MLIRIR LOCATION)
  file(STRINGS ${library} name LIMIT_COUNT 1 REGEX "DesiredTypeName = mlir::")
  set(theirs Clang)
  if(name MATCHES "with DesiredTypeName")
    set(theirs GNU)
  endif()
  if(name AND CMAKE_CXX_COMPILER_ID MATCHES "^(Clang|GNU)$"
     AND NOT CMAKE_CXX_COMPILER_ID STREQUAL theirs)
    message(WARNING "MLIR was built by ${theirs}, but CMAKE_CXX_COMPILER is "
      "${CMAKE_CXX_COMPILER_ID}. The two disagree about which traits an op has.")
  endif()
endfunction()

# moefuse_include_upstream(<interface target>)
# Makes a target bring what it takes to compile against MLIR's headers.
function(moefuse_include_upstream target)
  moefuse_check_upstream_compiler()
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
