mla_tablegen(Passes.td Docs/passes.md -gen-pass-doc)
mla_add_library(MlaPipeline Pipeline.cpp)

add_subdirectory(Tile)
add_subdirectory(Cpu)
add_subdirectory(Gpu)
add_subdirectory(Amd)
add_subdirectory(Nvidia)
