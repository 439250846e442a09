# mla_add_library(MlaTarget File.cpp)
