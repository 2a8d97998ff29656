moefuse_tablegen(MoELaunchIncGen Launch.td
  LaunchDialect.h.inc -gen-dialect-decls
  LaunchDialect.cpp.inc -gen-dialect-defs
  LaunchOps.h.inc -gen-op-decls
  LaunchOps.cpp.inc -gen-op-defs)
