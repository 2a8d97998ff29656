moefuse_tablegen(StableHLOToMoEIncGen Passes.td
  Passes.h.inc "-gen-pass-decls\;-name=StableHLOToMoE")
