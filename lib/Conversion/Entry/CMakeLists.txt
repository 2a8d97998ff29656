moefuse_library(MoEFuseEntry CheckEntry.cpp Symbols.cpp LINK MoEFuseAnalysis)
