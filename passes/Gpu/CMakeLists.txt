mla_tablegen(GpuPasses.td Passes/GpuPasses.h.inc -gen-pass-decls -name Gpu)

mla_add_library(MlaGpuPasses
  AllocateShared.cpp
  AssignLayouts.cpp
  ChooseSwizzles.cpp
  ConvertToNvvm.cpp
  ConvertToRocdl.cpp
  DotSharing.cpp
  ExpandExchanges.cpp
  GpuPipeline.cpp
  InsertBarriers.cpp
  Lanes/ConvertToLanes.cpp
  Lanes/Dot.cpp
  Lanes/GlobalMemory.cpp
  Lanes/GroupDot.cpp
  Lanes/LaneBuilder.cpp
  Lanes/Numbers.cpp
  Lanes/SharedMemory.cpp
  Lanes/Shuffles.cpp
  LastLowering.cpp
  PipelineLoops.cpp
  SelectInstructions.cpp
  StageOperands.cpp
  Support.cpp
  Wgmma.cpp
)
