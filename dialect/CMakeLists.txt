# mla_tablegen(Ops.td Dialect/Ops.h.inc -gen-op-decls)
# mla_tablegen(Ops.td Dialect/Ops.cpp.inc -gen-op-defs)
# mla_tablegen(Ops.td Docs/ops.md -gen-dialect-doc -dialect=mla)
# mla_add_library(MlaDialect Dialect.cpp)
