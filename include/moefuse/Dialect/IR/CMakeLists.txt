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

# Rewrites docs/dialect.md. GitHub does not expand the generator's [TOC].
list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE mlir_includes)
add_custom_target(moefuse-dialect-docs
  COMMAND ${MLIR_TABLEGEN_EXE} -gen-dialect-doc -dialect=moe ${mlir_includes}
          -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/MoEOps.td
          | grep -v "^.TOC.$" > ${PROJECT_SOURCE_DIR}/docs/dialect.md
  VERBATIM)
