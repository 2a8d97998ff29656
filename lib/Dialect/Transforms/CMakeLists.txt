moefuse_library(MoEFuseTransforms
  Fuse.cpp
  InlineFused.cpp
  SetTarget.cpp
  Wrap.cpp
  LINK MoEFuseIR MoEFuseTarget)
