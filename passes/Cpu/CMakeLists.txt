mla_tablegen(CpuPasses.td Passes/CpuPasses.h.inc -gen-pass-decls -name Cpu)

mla_add_library(MlaCpuPasses UNITY
  ConvertToLlvm.cpp
  ConvertToVector.cpp
  ExpandArithmetic.cpp
  Fusion.cpp
  MatrixProduct.cpp
  NarrowFloats.cpp
  Reduction.cpp
  RowReader.cpp
  VectorBuilder.cpp
  ViewAccess.cpp
)
