# Installs the headers and the files of find_package(MoEFuse). The component
# `moefuse`, which is the wheel, needs no MLIR; `moefuse-mlir` is for its hosts.

include(CMakePackageConfigHelpers)
set(package_dir lib/cmake/MoEFuse)

# ---- The C interfaces and the tools ------------------------------------------

set_target_properties(moefuse_rt PROPERTIES EXPORT_NAME Runtime)
set_target_properties(moefuse PROPERTIES EXPORT_NAME Compiler)
target_include_directories(moefuse_rt INTERFACE $<INSTALL_INTERFACE:include>)
target_link_libraries(moefuse INTERFACE $<INSTALL_INTERFACE:moefuse_rt>)
# A static build hides its MLIR, and so suits any host.
if(NOT MOEFUSE_STATIC_MLIR)
  moefuse_declare_dylib(moefuse ON)
endif()

install(FILES include/moefuse/Runtime/ABI.h
  DESTINATION include/moefuse/Runtime COMPONENT moefuse)
install(FILES include/moefuse/CAPI/Compiler.h
  DESTINATION include/moefuse/CAPI COMPONENT moefuse)
install(EXPORT MoEFuseTargets NAMESPACE MoEFuse::
  DESTINATION ${package_dir} COMPONENT moefuse)

set(mlir_version ${LLVM_VERSION_MAJOR}.${LLVM_VERSION_MINOR})
configure_file(cmake/MoEFuseConfig.cmake.in package/MoEFuseConfig.cmake @ONLY)
write_basic_package_version_file(package/MoEFuseConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/package/MoEFuseConfig.cmake
  ${PROJECT_BINARY_DIR}/package/MoEFuseConfigVersion.cmake
  DESTINATION ${package_dir} COMPONENT moefuse)

# ---- The dialect and the passes ----------------------------------------------

# Whatever the C API for hosts links, directly or not.
set(libraries "")
set(pending MoEFuseDialectCAPI)
while(pending)
  list(POP_FRONT pending library)
  if(NOT library IN_LIST libraries)
    list(APPEND libraries ${library})
    get_target_property(links ${library} INTERFACE_LINK_LIBRARIES)
    if(links)
      list(APPEND pending ${links})
    endif()
  endif()
endwhile()

foreach(library IN LISTS libraries)
  string(REGEX REPLACE "^MoEFuse" "" name ${library})
  set_target_properties(${library} PROPERTIES EXPORT_NAME ${name})
endforeach()
install(TARGETS ${libraries} EXPORT MoEFuseMLIRTargets
  ARCHIVE DESTINATION lib COMPONENT moefuse-mlir
  INCLUDES DESTINATION include)
install(EXPORT MoEFuseMLIRTargets NAMESPACE MoEFuse::
  DESTINATION ${package_dir} COMPONENT moefuse-mlir)
install(FILES cmake/MoEFuseUpstream.cmake
  DESTINATION ${package_dir} COMPONENT moefuse-mlir)

# The JIT and its side of the runtime are reached through the C API alone.
install(DIRECTORY include/moefuse ${PROJECT_BINARY_DIR}/include/moefuse
  DESTINATION include COMPONENT moefuse-mlir
  FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN *.td
  PATTERN CMakeFiles EXCLUDE PATTERN Execution EXCLUDE
  REGEX "Runtime/(Contract|Host|Object)\\.h$" EXCLUDE)
