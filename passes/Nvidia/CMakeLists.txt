mla_add_library(MlaNvidiaPasses
  ConvertToNvvm.cpp
  SteerPtxas.cpp
  TensorCopies.cpp
  Wgmma.cpp
)
