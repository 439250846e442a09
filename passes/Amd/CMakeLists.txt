mla_add_library(MlaAmdPasses
  ConvertToRocdl.cpp
  SteerAmd.cpp
)
