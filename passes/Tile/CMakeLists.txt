mla_tablegen(TilePasses.td Passes/TilePasses.h.inc -gen-pass-decls -name Tile)
