# mla_add_library(MlaInspect File.cpp)
