# mla_add_library(MlaLayout File.cpp)
