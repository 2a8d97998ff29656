moefuse_library(MoEFuseExecution
  Features.cpp
  JIT.cpp
  LoweredModule.cpp
  Program.cpp
  Signature.cpp
  Source.cpp
  LINK MoEFuseEntry MoEFuseKernelSpec MoEFusePipelines moefuse_rt)
