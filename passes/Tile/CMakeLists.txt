mla_tablegen(TilePasses.td Passes/TilePasses.h.inc -gen-pass-decls -name Tile)

mla_add_library(MlaTilePasses UNITY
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
# It uses the namespace llvm, whose Value the other files would then confuse with MLIR's.
set_source_files_properties(Nesting.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
