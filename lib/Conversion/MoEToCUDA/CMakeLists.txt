moefuse_library(MoEFuseToCUDA
  EmitKernels.cpp
  LaunchToLLVM.cpp
  PlanBuffers.cpp
  RegionEmitter.cpp
  SplitLaunches.cpp
  LINK MoEFuseAnalysis MoEFuseEntry MoEFuseLaunch MoEFuseTarget)
