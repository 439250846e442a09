mla_tablegen(TilePasses.td Passes/TilePasses.h.inc -gen-pass-decls -name Tile)

mla_add_library(MlaTilePasses
  Decompose.cpp
  ExpandArguments.cpp
  GuardedLoads.cpp
  Language.cpp
  LinkImports.cpp
  Nesting.cpp
  Normalize.cpp
  Parameters.cpp
  Pieces.cpp
  Quantize.cpp
  Records.cpp
  Scans.cpp
  Specialize.cpp
  SplitColumns.cpp
)
