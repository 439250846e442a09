//===- Passes.td - Every pass, for the manual -----------------------------===//

include "Tile/TilePasses.td"
include "Cpu/CpuPasses.td"
include "Gpu/GpuPasses.td"
