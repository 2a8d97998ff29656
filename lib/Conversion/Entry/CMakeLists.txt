moefuse_library(MoEFuseEntry
  Buffers.cpp
  CheckEntry.cpp
  Symbols.cpp
  LINK MoEFuseAnalysis)
