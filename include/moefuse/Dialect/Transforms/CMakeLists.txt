moefuse_tablegen(MoETransformsIncGen Passes.td
  Passes.h.inc "-gen-pass-decls\;-name=MoETransforms")
