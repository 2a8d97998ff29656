moefuse_library(MoEFuseTarget
  Backend.cpp
  Hopper.cpp
  Target.cpp
  LINK MoEFuseIR MoEFuseKernelSpec)
