moefuse_library(MoEFuseExecution
  JIT.cpp
  Program.cpp
  Signature.cpp
  Source.cpp
  LINK MoEFusePipelines MoEFuseKernelSpec moefuse_rt)
