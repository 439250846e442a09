// Lowers one lane's program for NVIDIA GPUs.

#include "../Gpu/LastLowering.h"
#include "SteerPtxas.h"
#include "TensorCopies.h"
#include "Wgmma.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_CONVERTTONVVMPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

static constexpr uint32_t allLanes = ~0u;

static Value shuffle(LaneBuilder &b, Value value, Value lane,
                     NVVM::ShflKind kind) {
  return NVVM::ShflOp::create(b, value.getType(), b.word(allLanes), value, lane,
                              b.word(31), kind, UnitAttr());
}

static Value permuteBytes(LaneBuilder &b, Value low, Value high,
                          uint32_t selector) {
  return callIntrinsic(b, "llvm.nvvm.prmt", low.getType(),
                       {low, high, b.word(selector)})
      .front();
}

static Lowered lowerMma(LaneBuilder &b, MmaOp op) {
  const MatrixInstruction &instruction =
      *b.target.findMatrixInstruction(op.getInstruction());
  SmallVector<Value> operands(op.getOperands());
  if (!instruction.takesIntegers)
    for (Value &word : llvm::drop_end(operands, op.getC().size()))
      word = b.reinterpret(
          word, VectorType::get(2, operandElementType(b, instruction)));
  return callIntrinsic(b, instruction.name, op.getResultTypes(), operands);
}

/// ptxas before 13.4 gives a copy with a cache hint an invalid descriptor if it
/// splits the destination into a register and a uniform one. It only splits
/// sums, and `start` is a multiple of the warp's bytes, so this XORs them.
static void copyEvictingFirst(LaneBuilder &b, LaneCopyOp op, Value ownBytes,
                              Value source, Value read) {
  Type word = b.getI32Type();
  Value start = LLVM::PtrToIntOp::create(b, word, op.getDestination());
  Value own =
      b.assembly(word, "lop3.b32 $0, $1, $2, $3, 0x96;", "=r,r,r,r",
                 {start, ownBytes, b.word(0)}, /*hasSideEffects=*/false);
  Value policy = b.assembly(b.getI64Type(),
                            "createpolicy.fractional.L2::evict_first.b64 $0;",
                            "=l", {}, /*hasSideEffects=*/false);
  b.assembly(Type(),
             "cp.async.cg.shared.global.L2::cache_hint [$0], [$1], 16, $2, $3;",
             "r,l,r,l,~{memory}",
             {b.with<arith::AddIOp>(own, op.getDestinationOffset()), source,
              read, policy});
}

static Lowered lowerCopy(LaneBuilder &b, LaneCopyOp op) {
  unsigned bytes = op.getBytes();
  Value lane = b.mask(NVVM::ThreadIdXOp::create(b, b.getI32Type()), 31);
  Value ownBytes = b.with<arith::MulIOp>(lane, bytes);
  Value destination = b.offsetBy(op.getDestination(), ownBytes);
  // The copy fills with zeros what it does not read.
  Value read =
      b.createOrFold<arith::SelectOp>(op.getValid(), b.word(bytes), b.word(0));
  destination = b.offsetBy(destination, op.getDestinationOffset());
  Value source = b.offsetBy(op.getSource(), op.getSourceOffset());
  // A narrower copy shares its sector with others, which should find it.
  if (b.config.nontemporal && bytes == 16)
    copyEvictingFirst(b, op, ownBytes, source, read);
  else
    NVVM::CpAsyncOp::create(b, destination, source, bytes,
                            bytes == 16 ? NVVM::LoadCacheModifierKind::CG
                                        : NVVM::LoadCacheModifierKind::CA,
                            read);
  return SmallVector<Value>();
}

static Lowered lowerArrival(LaneBuilder &b, LaneArriveOp op) {
  // LLVM 22 drops an atomic's ordering, and a fence after it would cost another
  // trip to the cache.
  Value earlier = b.assembly(b.getI32Type(),
                             "atom.acq_rel.gpu.global.inc.u32 $0, [$1], $2;",
                             "=r,l,r,~{memory}", op.getOperands());
  return SmallVector<Value>{arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                                  earlier, op.getOthers())};
}

/// An e5m2 is the high byte of an f16. An e4m3 lies one bit lower, where it is
/// 2^8 too small.
static Value moveToF16(LaneBuilder &b, ConvertPairOp op) {
  Value word = op.getWord();
  if (op.getInstruction() == "e5m2")
    return b.reinterpret(
        permuteBytes(b, word, b.word(0), op.getPair() ? 0x3424 : 0x1404),
        op.getType());
  // Each byte is extended by its sign, so that after the shift bit 15 has it.
  Value bytes = permuteBytes(b, word, word, op.getPair() ? 0xb3a2 : 0x9180);
  Value small = b.mask(b.shiftLeft(bytes, 7), 0xbf80bf80);
  // Only NaN's magnitude carries into the exponent's highest bit.
  Value nans = b.mask(b.with<arith::AddIOp>(small, 0x00800080), 0x40004000);
  return arith::MulFOp::create(
      b, b.reinterpret(arith::OrIOp::create(b, small, nans), op.getType()),
      b.reinterpret(b.word(0x5c005c00), op.getType()));
}

static Lowered lowerConversion(LaneBuilder &b, ConvertPairOp op) {
  if (!op.getInstruction().starts_with("llvm."))
    return SmallVector{moveToF16(b, op)};
  Value halves =
      b.reinterpret(op.getWord(), VectorType::get(2, b.getI16Type()));
  return callIntrinsic(b, op.getInstruction(), op.getType(),
                       b.scalarsOf(halves)[op.getPair()]);
}

static void fenceForGroups(LaneBuilder &b) {
  NVVM::FenceProxyOp::create(
      b, NVVM::ProxyKind::async_shared,
      NVVM::SharedSpaceAttr::get(b.getContext(),
                                 NVVM::SharedSpace::shared_cta));
}

static SmallVector<Value> lowerBarrier(LaneBuilder &b, BarrierOp barrier) {
  if (barrier.getForGroups())
    fenceForGroups(b);
  // Barrier 0 is the whole block's, and each warpgroup has a number after it.
  SmallVector<Value> operands{b.word(0)};
  auto partition = barrier->getParentOfType<PartitionOp>();
  if (partition)
    operands = {b.word(1 + partition.getFirstWarp() / 4),
                b.word(b.config.at(partition).block.threads())};
  llvm::append_range(operands, barrier->getOperands());
  return callIntrinsic(b,
                       ((barrier.getFlags() ? b.target.votingBarrier
                                            : "llvm.nvvm.barrier.cta.sync") +
                        ".aligned." + (partition ? "count" : "all"))
                           .str(),
                       barrier->getResultTypes(), operands);
}

/// ptxas gives each partition its own registers only if no path leads from one
/// to another. So the later ones go on the other side of each one's branch.
static void lowerPartitions(func::FuncOp kernel, const GpuConfig &config) {
  SmallVector<PartitionOp> partitions(kernel.getOps<PartitionOp>());
  if (partitions.empty())
    return;
  unsigned warps = launchedWarps(kernel, config),
           atLaunch = registersAtLaunch(kernel, config);
  LaneBuilder b(kernel, config);
  for (BarrierOp barrier : collect<BarrierOp>(kernel)) {
    b.setInsertionPoint(barrier);
    barrier->replaceAllUsesWith(lowerBarrier(b, barrier));
    barrier.erase();
  }
  b.setInsertionPoint(partitions.front());
  Value warp = b.ofWarp(splitBits(llvm::bit_ceil(warps) - 1));
  for (PartitionOp partition : partitions) {
    scf::IfOp branch;
    if (partition != partitions.back()) {
      Value end = b.word(partition.getFirstWarp() + partition.getWarps());
      branch = scf::IfOp::create(
          b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult, warp, end),
          /*withElseRegion=*/true);
      b.setInsertionPointToStart(branch.thenBlock());
    }
    if (partition.getRegisters() != atLaunch)
      NVVM::SetMaxRegisterOp::create(
          b, partition.getRegisters(),
          partition.getRegisters() > atLaunch
              ? NVVM::SetMaxRegisterAction::increase
              : NVVM::SetMaxRegisterAction::decrease);
    b.getInsertionBlock()->getOperations().splice(
        b.getInsertionPoint(), partition.getBody()->getOperations());
    if (branch)
      b.setInsertionPointToStart(branch.elseBlock());
  }
  for (PartitionOp partition : partitions)
    partition.erase();
}

static Lowered lower(LaneBuilder &b, Operation *op) {
  auto call = [&](StringRef name, ValueRange operands = {}) {
    return callIntrinsic(b, name, op->getResultTypes(), operands);
  };
  return TypeSwitch<Operation *, Lowered>(op)
      .Case([&](ThreadIdOp) {
        return SmallVector<Value>{NVVM::ThreadIdXOp::create(b, b.getI32Type())};
      })
      .Case([&](ProgramIdOp id) {
        return call(std::string("llvm.nvvm.read.ptx.sreg.ctaid.") +
                    "xyz"[id.getAxis()]);
      })
      .Case([&](AwaitPreviousOp) {
        if (b.target.awaitPrevious.empty())
          return SmallVector<Value>();
        // The next kernel is let in only now, so no more than two ever overlap.
        call(b.target.awaitPrevious);
        return call("llvm.nvvm.griddepcontrol.launch.dependents");
      })
      .Case([&](UniformOp uniform) {
        // ptxas then leaves divergence out of all the branches that depend on
        // it.
        return SmallVector{
            shuffle(b, uniform.getValue(), b.word(0), NVVM::ShflKind::idx)};
      })
      .Case([&](ElectOp) {
        return SmallVector{callIntrinsic(b, "llvm.nvvm.elect.sync",
                                         {b.getI32Type(), b.getI1Type()},
                                         b.word(allLanes))
                               .back()};
      })
      .Case([&](ShuffleOp from) {
        return SmallVector{
            shuffle(b, from.getValue(), from.getLane(), NVVM::ShflKind::idx)};
      })
      .Case([&](ExchangeOp exchange) {
        return SmallVector<Value>{exchange.getValue(),
                                  shuffle(b, exchange.getValue(),
                                          b.word(exchange.getDistance()),
                                          NVVM::ShflKind::bfly)};
      })
      .Case([&](TransposeOp transpose) {
        return SmallVector{b.assembly(
            b.getI32Type(), (b.target.transposition + " $0, $1;").str(), "=r,r",
            transpose.getValue())};
      })
      .Case([&](VoteOp vote) {
        return call("llvm.nvvm.vote.any.sync",
                    {b.word(allLanes), vote.getFlag()});
      })
      .Case([&](PermuteOp permute) {
        return SmallVector{permuteBytes(b, permute.getLow(), permute.getHigh(),
                                        permute.getSelector())};
      })
      .Case([&](SelectBitsOp select) {
        // LLVM would narrow the two masks until no one instruction could apply
        // them.
        return SmallVector{b.assembly(
            b.getI32Type(), "lop3.b32 $0, $1, $2, $3, 0xe4;", "=r,r,r,r",
            {select.getFirst(), select.getSecond(), b.word(select.getMask())})};
      })
      .Case([&](ConvertPairOp convert) { return lowerConversion(b, convert); })
      .Case([&](MmaOp mma) { return lowerMma(b, mma); })
      .Case([&](MatrixLoadOp load) {
        return call(load.getInstruction(), load.getAddress());
      })
      .Case([&](MatrixStoreOp store) {
        return call(store.getInstruction(), store.getOperands());
      })
      .Case([&](LaneArriveOp arrive) { return lowerArrival(b, arrive); })
      .Case([&](LaneCopyOp copy) { return lowerCopy(b, copy); })
      .Case([&](LLVM::Prefetch prefetch) {
        return call("llvm.nvvm.prefetch.global.L2", prefetch.getAddr());
      })
      .Case([&](CommitOp) {
        NVVM::CpAsyncCommitGroupOp::create(b);
        return SmallVector<Value>();
      })
      .Case([&](WaitOp wait) {
        return call("llvm.nvvm.cp.async.wait.group", b.word(wait.getGroups()));
      })
      .Case([&](GroupMmaOp mma) { return lowerWgmma(b, mma); })
      .Case([&](OpenBatchOp open) { return lowerWgmmaFence(b, open); })
      .Case([&](CloseBatchOp close) { return lowerWgmmaWait(b, close); })
      .Case([&](AwaitDotsOp await) { return lowerWgmmaWait(b, await); })
      .Case([&](FenceForGroupsOp) {
        fenceForGroups(b);
        return SmallVector<Value>();
      })
      .Case([&](BarrierOp barrier) { return lowerBarrier(b, barrier); })
      .Case([&](math::Exp2Op exp) {
        return call("llvm.nvvm.ex2.approx.ftz", exp.getOperand());
      })
      .Case([&](math::Log2Op log) {
        return call("llvm.nvvm.lg2.approx.f", log.getOperand());
      })
      .Default(std::nullopt);
}

namespace {
struct ConvertToNvvm
    : KernelPass<mla::impl::ConvertToNvvmPassBase<ConvertToNvvm>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (failed(checkWgmmaRegisters(kernel, config)))
      return failure();
    auto b =
        ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
    if (collect<AwaitPreviousOp>(kernel).empty())
      AwaitPreviousOp::create(b);
    steerPtxas(kernel);
    ArrayAttr tensorMaps = lowerTensorCopies(kernel, config);
    unsigned threads = launchedWarps(kernel, config) << config.block.laneBits;
    lowerPartitions(kernel, config);
    FailureOr<LLVM::LLVMFuncOp> result = lowerKernel(kernel, config, lower);
    if (failed(result) || failed(expandWgmmas(*result)))
      return failure();

    // Until the wait, the previous kernel may still be writing.
    result->walk([](LLVM::LoadOp load) { load.setInvariant(false); });
    // More than 48 KiB can only be had as dynamic shared memory.
    LLVM::GlobalOp shared = findSharedMemory(getOperation());
    setLaunch(*result, threads,
              cast<LLVM::LLVMArrayType>(shared.getType()).getNumElements(),
              tensorMaps);
    shared.setGlobalType(LLVM::LLVMArrayType::get(b.getI8Type(), 0));
    shared.setLinkage(LLVM::Linkage::External);
    (*result)->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(),
                       b.getUnitAttr());
    (*result)->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                       b.getI32IntegerAttr(int(config.blocks)));
    (*result)->setAttr(NVVM::NVVMDialect::getReqntidAttrName(),
                       b.getDenseI32ArrayAttr(int32_t(threads)));
    return success();
  }
};
} // namespace
