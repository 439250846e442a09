mla_add_library(MlaBundle Bundle.cpp BundleFile.cpp)
