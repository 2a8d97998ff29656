moefuse_library(MoEFuseRun
  Call.cpp
  Compare.cpp
  Flags.cpp
  Interpreter.cpp
  MoERun.cpp
  RandomInputs.cpp
  Safetensors.cpp
  ScalarFunction.cpp
  Tensor.cpp
  LINK MoEFuseExecution)
moefuse_tool(moe-run MoEFuseRun moefuse_private_run_main)
