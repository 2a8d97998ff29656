moefuse_library(MoEFuseTarget
  Backend.cpp
  Hopper.cpp
  Target.cpp
  LINK MoEFuseAnalysis MoEFuseKernelSpec)
