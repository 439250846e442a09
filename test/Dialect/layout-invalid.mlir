// RUN: mla-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a layout needs sizes that are powers of two}}
func.func private @f(tensor<6xf32, #mla.layout<[1, 2, 4], [], []>>)

// -----

// expected-error @+1 {{a layout needs sizes that are powers of two}}
func.func private @f(tensor<?xf32, #mla.layout<[1], [], []>>)

// -----

// expected-error @+1 {{2^24 elements at most}}
func.func private @f(tensor<65536x65536xf32, #mla.layout<[1], [], []>>)

// -----

// expected-error @+1 {{registers never repeat data}}
func.func private @f(tensor<8xf32, #mla.layout<[1, 0], [2, 4], []>>)

// -----

// expected-error @+1 {{only a layout in shared memory may mix bits}}
func.func private @f(tensor<8xf32, #mla.layout<[1], [2, 5], []>>)

// -----

// expected-error @+1 {{must reach each of the tile's 8 elements exactly once}}
func.func private @f(tensor<8xf32, #mla.layout<[1], [2, 0], [0]>>)

// -----

// expected-error @+1 {{must reach each of the tile's 8 elements exactly once}}
func.func private @f(tensor<8xf32, #mla.layout<[1], [2, 4], [4]>>)

// -----

// expected-error @+1 {{must reach each of the tile's 8 elements exactly once}}
func.func private @f(tensor<8xf32, #mla.layout<[1], [2, 8], []>>)

// -----

// expected-error @+1 {{must reach each of the tile's 8 elements exactly once}}
func.func private @f(tensor<8xf32, #mla.layout<[1, 2, -4], [], []>>)

// -----

// expected-error @+1 {{must reach each of the tile's 8 elements exactly once}}
func.func private @f(tensor<8xf32, #mla.layout<[3, 5, 6], [], []>>)
