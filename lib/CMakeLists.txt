add_subdirectory(Analysis)
add_subdirectory(Conversion/Entry)
add_subdirectory(Dialect/IR)
add_subdirectory(KernelSpec)
