# mla_add_library(MlaSimulator NO_PCH File.cpp)
# target_compile_options(MlaSimulator PRIVATE -O2)
