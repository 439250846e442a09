// AMD MI300X and MI355X.
//
// Lane maps follow AMD's matrix instruction calculator and ISA pseudocode. The
// sets of lanes that share an LDS cycle are third-party measurements.

#include "Chips.h"

namespace mla::chips {

/// A 16 x 16 MFMA. A lane holds neighbouring k, and the four groups of 16 lanes
/// follow one another along k.
static MatrixInstruction mfma(llvm::StringRef name, NumberFormat operands,
                              unsigned kBits, bool takesIntegers = false) {
  std::vector<MatrixBit> registers;
  for (unsigned bit = 0; bit + 2 < kBits; ++bit)
    registers.push_back(k(bit));
  MatrixBit low = k(kBits - 2), high = k(kBits - 1);
  return {name,
          operands,
          16,
          16,
          1u << kBits,
          /*a=*/{registers, {m(0), m(1), m(2), m(3), low, high}},
          /*b=*/{registers, {n(0), n(1), n(2), n(3), low, high}},
          /*c=*/{{m(0), m(1)}, {n(0), n(1), n(2), n(3), m(2), m(3)}},
          takesIntegers};
}

GpuTarget gfx942() {
  GpuTarget target{
      .name = "gfx942",
      .family = GpuTarget::Amd,
      .units = 304, // MI300X
      .dies = 8,
      .laneBits = 6,
      .sharedBytes = 64 * 1024,
      .registers = 512,
      .accumulatorChains = 1,
      .stripBytes = 64,
      // Its copies into LDS move 4 bytes a lane, and going through registers
      // takes fewer instructions than that.
      .copyBytes = {},
      .loadAlignment = 1,
      .countedAccesses = 63,
      .pairedFormats = {NumberFormat::F32},
      .narrowestShift = 16,
      .swappingLanes = 0,
      .matrixInstructions = {mfma("llvm.amdgcn.mfma.f32.16x16x16bf16.1k",
                                  NumberFormat::BF16, 4,
                                  /*takesIntegers=*/true),
                             mfma("llvm.amdgcn.mfma.f32.16x16x16f16",
                                  NumberFormat::F16, 4),
                             mfma("llvm.amdgcn.mfma.f32.16x16x32.fp8.fp8",
                                  NumberFormat::E4M3Fnuz, 5,
                                  /*takesIntegers=*/true)},
      .sharedReads = plainAccesses(),
      .sharedWrites = plainAccesses(),
      .conversions = {{"llvm.amdgcn.cvt.pk.f32.fp8", NumberFormat::E4M3Fnuz,
                       NumberFormat::F32}}};
  target.sharedReads[0].phase = {1, 2, 20};
  return target;
}

GpuTarget gfx950() {
  GpuTarget target = gfx942();
  target.name = "gfx950";
  target.units = 256; // MI355X
  target.sharedBytes = 160 * 1024;
  target.copyBytes = {16, 4};
  target.swappingLanes = 16 | 32;
  // Its fp8 is e4m3fn.
  target.matrixInstructions.pop_back();
  target.matrixInstructions.insert(
      target.matrixInstructions.end(),
      {mfma("llvm.amdgcn.mfma.f32.16x16x32.bf16", NumberFormat::BF16, 5),
       mfma("llvm.amdgcn.mfma.f32.16x16x32.f16", NumberFormat::F16, 5),
       // Its own order of k differs, which is harmless while no scale varies
       // along k.
       mfma("llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4", NumberFormat::E4M3,
            7),
       // In fp4 the order is this one, so each lane scales its own elements.
       mfma("llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v4i32.v4i32",
            NumberFormat::E2M1, 7)});
  // AMD's own tests allow its fp8 sums several times the error of other types.
  for (MatrixInstruction &instruction : target.matrixInstructions)
    instruction.dropsBits = instruction.operandsInWord() > 2;
  target.sharedReads[0] = {"", 16, {1, 2, 12, 20}, 64};
  target.sharedReads[1] = {"", 8, neighbours(32), 64};
  target.sharedReads.insert(
      target.sharedReads.end(),
      {{"llvm.amdgcn.ds.read.tr16.b64",
        8,
        neighbours(32),
        64,
        16,
        {0, 1},
        {lane(2), lane(3), reg(0), reg(1), lane(4), lane(5)}},
       {"llvm.amdgcn.ds.read.tr8.b64",
        8,
        neighbours(32),
        64,
        8,
        {0, 1, 2},
        {lane(3), reg(0), reg(1), reg(2), lane(4), lane(5)}}});
  target.conversions = {
      {"llvm.amdgcn.cvt.pk.f32.fp8", NumberFormat::E4M3, NumberFormat::F32},
      {"llvm.amdgcn.cvt.pk.f32.bf8", NumberFormat::E5M2, NumberFormat::F32},
      {"llvm.amdgcn.cvt.scalef32.pk.f32.fp4", NumberFormat::E2M1,
       NumberFormat::F32, /*scales=*/true},
      {"llvm.amdgcn.cvt.scalef32.pk.bf16.bf8", NumberFormat::E5M2,
       NumberFormat::BF16, /*scales=*/true},
      {"llvm.amdgcn.cvt.scalef32.pk.bf16.fp8", NumberFormat::E4M3,
       NumberFormat::BF16, /*scales=*/true},
      {"llvm.amdgcn.cvt.scalef32.pk.bf16.fp4", NumberFormat::E2M1,
       NumberFormat::BF16, /*scales=*/true}};
  return target;
}

} // namespace mla::chips
