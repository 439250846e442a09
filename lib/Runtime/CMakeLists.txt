# mla_add_library(MlaRuntime File.cpp)
