# mla_tablegen(Passes.td Passes/Passes.h.inc -gen-pass-decls -name Mla)
# mla_tablegen(Passes.td Docs/passes.md -gen-pass-doc)
# mla_add_library(MlaPasses Pipeline.cpp)
