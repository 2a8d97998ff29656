moefuse_library(MoEFuseIR
  ActivationOp.cpp
  Canonicalize.cpp
  MoEDialect.cpp
  MoEOps.cpp
  NamedActivations.cpp
  ScalarOps.cpp
  Shapes.cpp)
