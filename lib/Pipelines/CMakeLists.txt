moefuse_library(MoEFusePipelines Pipelines.cpp
  LINK MoEFuseToCPU MoEFuseToCUDA MoEFuseTransforms)
