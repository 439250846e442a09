// NVIDIA's A100, whose instructions all later cards have, and H100.
//
// Lane maps follow the PTX ISA's fragment figures for mma.m16n8k16 and
// ldmatrix.

#include "Chips.h"

namespace mla::chips {

static MatrixInstruction mma(llvm::StringRef name, NumberFormat operands) {
  return {name,
          operands,
          16,
          8,
          16,
          /*a=*/{{k(0), m(3), k(3)}, {k(1), k(2), m(0), m(1), m(2)}},
          /*b=*/{{k(0), k(3)}, {k(1), k(2), n(0), n(1), n(2)}},
          /*c=*/{{n(0), m(3)}, {n(1), n(2), m(0), m(1), m(2)}},
          /*takesIntegers=*/operands == NumberFormat::BF16};
}

GpuTarget sm80() {
  GpuTarget target{
      .name = "sm_80",
      .family = GpuTarget::Nvidia,
      .units = 108, // A100
      .laneBits = 5,
      .sharedBytes = 163 * 1024,
      .registers = 256,
      .accumulatorChains = 4,
      .stripBytes = 128,
      .copyBytes = {16, 8, 4},
      .loadAlignment = 16,
      .pairedFormats = {NumberFormat::BF16},
      .transposition = "movmatrix.sync.aligned.m8n8.trans.b16",
      .votingBarrier = "llvm.nvvm.barrier.cta.red.or",
      .swappingLanes = 0,
      .matrixInstructions = {mma("llvm.nvvm.mma.m16n8k16.row.col.bf16",
                                 NumberFormat::BF16),
                             mma("llvm.nvvm.mma.m16n8k16.row.col.f32.f32",
                                 NumberFormat::F16)},
      .sharedReads = plainAccesses(),
      .sharedWrites = plainAccesses(),
      // It has no fp8, so the last lowering moves the bits.
      .conversions = {{"e4m3", NumberFormat::E4M3, NumberFormat::F16},
                      {"e5m2", NumberFormat::E5M2, NumberFormat::F16}}};

  SharedAccess::Source unused{SharedAccess::Source::Unused};
  auto addLdmatrix = [&](llvm::StringRef name, unsigned unitBits,
                         std::vector<unsigned> unitLanes,
                         std::vector<SharedAccess::Source> addressLanes) {
    target.sharedReads.push_back({name, 16, neighbours(8), 32, unitBits,
                                  std::move(unitLanes),
                                  std::move(addressLanes)});
  };
  addLdmatrix("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16", 32, {0, 1},
              {lane(2), lane(3), lane(4), reg(0), reg(1)});
  addLdmatrix("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.b16", 32, {0, 1},
              {lane(2), lane(3), lane(4), reg(0), unused});
  addLdmatrix("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.trans.b16", 16,
              {2, 3, 4}, {reg(0), lane(0), lane(1), reg(1), reg(2)});
  addLdmatrix("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.trans.b16", 16,
              {2, 3, 4}, {reg(0), lane(0), lane(1), reg(1), unused});
  return target;
}

GpuTarget sm90() {
  GpuTarget target = sm80();
  target.name = "sm_90";
  target.units = 132; // H100 SXM
  target.sharedBytes = 227 * 1024;
  target.bulkCopy = "llvm.nvvm.cp.async.bulk.tensor.g2s.cta.tile";
  target.awaitPrevious = "llvm.nvvm.griddepcontrol.wait";
  // wgmma.mma_async.m64nNk16, for bf16 and f16.
  target.groupInstruction = {
      64,
      16,
      8,
      256,
      {{n(0), m(3)}, {n(1), n(2), m(0), m(1), m(2)}, {m(4), m(5)}}};
  target.conversions = {
      {"llvm.nvvm.e4m3x2.to.f16x2.rn", NumberFormat::E4M3, NumberFormat::F16},
      {"llvm.nvvm.e5m2x2.to.f16x2.rn", NumberFormat::E5M2, NumberFormat::F16}};
  // stmatrix is an ldmatrix the other way round.
  auto addStmatrix = [&](llvm::StringRef name, size_t ldmatrix) {
    target.sharedWrites.push_back(
        target.sharedReads[plainAccesses().size() + ldmatrix]);
    target.sharedWrites.back().name = name;
  };
  addStmatrix("llvm.nvvm.stmatrix.sync.aligned.m8n8.x4.b16", 0);
  addStmatrix("llvm.nvvm.stmatrix.sync.aligned.m8n8.x4.trans.b16", 2);
  return target;
}

} // namespace mla::chips
