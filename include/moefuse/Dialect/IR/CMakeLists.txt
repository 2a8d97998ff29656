moefuse_tablegen(MoEDialectIncGen MoEBase.td
  MoEDialect.h.inc -gen-dialect-decls
  MoEDialect.cpp.inc -gen-dialect-defs
  MoETypes.h.inc -gen-typedef-decls
  MoETypes.cpp.inc -gen-typedef-defs
  MoEAttrs.h.inc -gen-attrdef-decls
  MoEAttrs.cpp.inc -gen-attrdef-defs
  MoEEnums.h.inc -gen-enum-decls
  MoEEnums.cpp.inc -gen-enum-defs)

moefuse_tablegen(MoEOpsIncGen MoEOps.td
  MoEOps.h.inc -gen-op-decls
  MoEOps.cpp.inc -gen-op-defs)
