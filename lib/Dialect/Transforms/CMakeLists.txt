moefuse_library(MoEFuseTransforms
  Fuse.cpp
  FuseBiasGradients.cpp
  FuseWindows.cpp
  InlineFused.cpp
  SetTarget.cpp
  Wrap.cpp
  LINK MoEFuseIR MoEFuseTarget)
