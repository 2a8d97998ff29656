moefuse_library(MoEFuseToCUDA
  EmitKernels.cpp
  Kernels.cpp
  LaunchToLLVM.cpp
  OrderCalls.cpp
  PlanBuffers.cpp
  RegionEmitter.cpp
  SplitLaunches.cpp
  Workspace.cpp
  LINK MoEFuseAnalysis MoEFuseEntry MoEFuseLaunch MoEFuseTarget)
