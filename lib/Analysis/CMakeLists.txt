moefuse_library(MoEFuseAnalysis
  BiasGradient.cpp
  Logistic.cpp
  RowCounts.cpp
  LINK MoEFuseIR)
