mla_add_library(MlaCompiler
  Backend.cpp
  Compiler.cpp
  Kernel.cpp
  Link.cpp
  Translate.cpp
  UnusedBackends.cpp
)
