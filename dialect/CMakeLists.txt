mla_tablegen(MlaBase.td Dialect/Dialect.h.inc -gen-dialect-decls -dialect=mla)
mla_tablegen(MlaBase.td Dialect/Dialect.cpp.inc -gen-dialect-defs -dialect=mla)
mla_tablegen(MlaBase.td Dialect/Types.h.inc -gen-typedef-decls -typedefs-dialect=mla)
mla_tablegen(MlaBase.td Dialect/Types.cpp.inc -gen-typedef-defs -typedefs-dialect=mla)
mla_tablegen(MlaBase.td Dialect/Attrs.h.inc -gen-attrdef-decls -attrdefs-dialect=mla)
mla_tablegen(MlaBase.td Dialect/Attrs.cpp.inc -gen-attrdef-defs -attrdefs-dialect=mla)
mla_tablegen(MlaBase.td Dialect/Enums.h.inc -gen-enum-decls)
mla_tablegen(MlaBase.td Dialect/Enums.cpp.inc -gen-enum-defs)
mla_tablegen(TileOps.td Dialect/TileOps.h.inc -gen-op-decls)
mla_tablegen(TileOps.td Dialect/TileOps.cpp.inc -gen-op-defs)
mla_tablegen(BlockOps.td Dialect/BlockOps.h.inc -gen-op-decls)
mla_tablegen(BlockOps.td Dialect/BlockOps.cpp.inc -gen-op-defs)
mla_tablegen(LaneOps.td Dialect/LaneOps.h.inc -gen-op-decls)
mla_tablegen(LaneOps.td Dialect/LaneOps.cpp.inc -gen-op-defs)
mla_tablegen(TileOps.td Docs/ops.md -gen-dialect-doc -dialect=mla)

mla_add_library(MlaDialect
  BlockOps.cpp
  Dialect.cpp
  GpuOps.cpp
  LaneOps.cpp
  Records.cpp
  TileOps.cpp
  Verify.cpp
)
