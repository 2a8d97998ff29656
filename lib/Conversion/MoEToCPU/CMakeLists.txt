moefuse_library(MoEFuseToCPU
  BufferizeEntries.cpp
  CheckAllocations.cpp
  HostToLLVM.cpp
  LowerActivation.cpp
  LowerLinear.cpp
  LowerWgrad.cpp
  MoEToLinalg.cpp
  Pipeline.cpp
  TensorBuilder.cpp
  LINK MoEFuseEntry)
