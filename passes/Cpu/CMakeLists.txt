mla_tablegen(CpuPasses.td Passes/CpuPasses.h.inc -gen-pass-decls -name Cpu)
