mla_add_library(MlaRuntime
  Cuda.cpp
  Hip.cpp
  Host.cpp
  Runtime.cpp
  Stack.cpp
  ThreadPool.cpp
)
