moefuse_tablegen(MoEToCPUIncGen Passes.td
  Passes.h.inc "-gen-pass-decls\;-name=MoEToCPU")
