mla_add_library(MlaSimulator NO_PCH
  AmdMemoryOps.cpp
  AmdMfma.cpp
  AmdOps.cpp
  BankConflicts.cpp
  Block.cpp
  ControlFlow.cpp
  Decoder.cpp
  FloatOps.cpp
  IntegerOps.cpp
  Matrix.cpp
  MemoryOps.cpp
  Numbers.cpp
  NvidiaMbarrier.cpp
  NvidiaMemoryOps.cpp
  NvidiaMma.cpp
  NvidiaOps.cpp
  Program.cpp
  RowAllocation.cpp
  SharedMemory.cpp
  TensorCopy.cpp
  ValueOps.cpp
  Wave.cpp
  WaveMemory.cpp
)
# Every test of a GPU target spends its time here.
target_compile_options(MlaSimulator PRIVATE -O3)
target_precompile_headers(MlaSimulator PRIVATE
  <llvm/IR/IntrinsicInst.h> <llvm/Support/FormatVariadic.h>)
