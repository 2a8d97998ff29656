moefuse_library(MoEFuseFromStableHLO
  Activations.cpp
  Columns.cpp
  Elementwise.cpp
  Functions.cpp
  GenericOp.cpp
  Integers.cpp
  Pass.cpp
  RaggedDots.cpp
  Steps.cpp
  LINK MoEFuseIR)
