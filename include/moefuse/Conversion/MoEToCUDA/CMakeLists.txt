moefuse_tablegen(MoEToCUDAIncGen Passes.td
  Passes.h.inc "-gen-pass-decls\;-name=MoEToCUDA")
