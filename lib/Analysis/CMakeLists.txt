moefuse_library(MoEFuseAnalysis Logistic.cpp RowCounts.cpp LINK MoEFuseIR)
