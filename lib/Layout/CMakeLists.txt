mla_add_library(MlaLayout DotLayout.cpp Layout.cpp LinearMap.cpp SharedLayout.cpp)
