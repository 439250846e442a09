mla_add_library(MlaAmdPasses UNITY
  ConvertToRocdl.cpp
  SteerAmd.cpp
)
