moefuse_library(MoEFusePipelines Pipelines.cpp
  LINK MoEFuseToCUDA MoEFuseTransforms)
