mla_add_library(MlaTarget Cdna.cpp Hopper.cpp Target.cpp)
