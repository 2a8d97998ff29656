add_subdirectory(Conversion/MoEToCUDA)
add_subdirectory(Dialect/IR)
add_subdirectory(Dialect/Launch)
add_subdirectory(Dialect/Transforms)
