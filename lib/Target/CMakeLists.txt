mla_add_library(MlaTarget Cdna.cpp Nvidia.cpp Target.cpp)
