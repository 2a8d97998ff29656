moefuse_library(MoEFuseAnalysis
  BiasGradient.cpp
  Logistic.cpp
  Names.cpp
  RowCounts.cpp
  RowScaling.cpp
  LINK MoEFuseIR)
