mla_add_library(MlaNvidiaPasses UNITY
  ConvertToNvvm.cpp
  SteerPtxas.cpp
  TensorCopies.cpp
  Wgmma.cpp
)
