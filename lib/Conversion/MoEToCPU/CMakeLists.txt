moefuse_library(MoEFuseToCPU
  BufferizeEntries.cpp
  CheckAllocations.cpp
  Codec.cpp
  HostToLLVM.cpp
  LowerActivation.cpp
  LowerLinear.cpp
  LowerQuantized.cpp
  LowerRouted.cpp
  LowerTables.cpp
  LowerWgrad.cpp
  MoEToLinalg.cpp
  Pipeline.cpp
  TensorBuilder.cpp
  Tiles.cpp
  LINK MoEFuseEntry)
