mla_add_library(MlaCompiler UnusedBackends.cpp)
