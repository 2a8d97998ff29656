moefuse_library(MoEFuseLaunch Launch.cpp LINK MoEFuseIR MoEFuseKernelSpec)
