// Lowers bulk copies to Hopper's tensor copies and mbarriers.

#include "TensorCopies.h"

#include "mla/Compiler/TensorMap.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace mla {

static Value addMapArgument(LaneBuilder &b, func::FuncOp kernel) {
  unsigned position = kernel.getNumArguments();
  DictionaryAttr attributes = b.getDictionaryAttr(
      {{LLVM::LLVMDialect::getByValAttrName(),
        TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(),
                                               TensorMap::parameterBytes))},
       {LLVM::LLVMDialect::getAlignAttrName(),
        b.getI64IntegerAttr(TensorMap::parameterAlignment)},
       {NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr()}});
  (void)kernel.insertArgument(position,
                              LLVM::LLVMPointerType::get(b.getContext()),
                              attributes, kernel.getLoc());
  return kernel.getArgument(position);
}

static void lowerInit(LaneBuilder &b, InitSignalsOp op) {
  b.when(b.isFirstThread(), [&] {
    for (auto [nth, warps] : llvm::enumerate(op.getWarps()))
      callIntrinsic(
          b, "llvm.nvvm.mbarrier.init.shared", {},
          {b.offsetBy(op.getSignals(), nth * signalBytes), b.word(warps)});
  });
}

static void lowerRaise(LaneBuilder &b, RaiseSignalOp op) {
  callIntrinsic(b, "llvm.nvvm.bar.warp.sync", {}, b.word(~0u));
  b.when(ElectOp::create(b), [&] {
    callIntrinsic(b, "llvm.nvvm.mbarrier.arrive.shared", b.getI64Type(),
                  op.getSignal());
  });
}

static void lowerCopy(LaneBuilder &b, LaneBulkCopyOp op, Value map) {
  SmallVector<Value> operands{op.getDestination(), op.getSignal(), map};
  llvm::append_range(operands, op.getCoordinates());
  // What `createpolicy` makes of L2::evict_first here, at each use.
  constexpr int64_t evictFirst = 0x12f0'0000'0000'0000;
  operands.append({b.constant(b.getI64IntegerAttr(evictFirst)),
                   b.flag(b.config.nontemporal)});
  callIntrinsic(
      b,
      (b.target.bulkCopy + "." + Twine(op.getCoordinates().size()) + "d").str(),
      {}, operands);
}

static void lowerAwait(LaneBuilder &b, AwaitSignalOp op) {
  auto spin = scf::WhileOp::create(b, TypeRange(), ValueRange());
  b.createBlock(&spin.getBefore());
  Value over =
      callIntrinsic(b, "llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta",
                    b.getI1Type(), op.getOperands())
          .front();
  scf::ConditionOp::create(b, arith::XOrIOp::create(b, over, b.flag(true)),
                           ValueRange());
  b.createBlock(&spin.getAfter());
  scf::YieldOp::create(b);
}

ArrayAttr lowerTensorCopies(func::FuncOp kernel, const GpuConfig &config) {
  SmallVector<InitSignalsOp> inits = collect<InitSignalsOp>(kernel);
  if (inits.empty())
    return nullptr;
  // Setting up overlaps the previous kernel.
  for (AwaitPreviousOp await :
       llvm::make_early_inc_range(kernel.getOps<AwaitPreviousOp>()))
    for (InitSignalsOp init : inits)
      hoistAbove(init, await);

  // LLVM keeps a variable in a register only if it comes ahead of every branch.
  for (LLVM::AllocaOp variable : collect<LLVM::AllocaOp>(kernel))
    hoistAbove(variable, inits.front());

  LaneBuilder b(kernel, config);
  b.config.block.warpBits = llvm::Log2_32_Ceil(launchedWarps(kernel, config));
  auto lowerEach = [&](const auto &ops, auto lower) {
    for (auto op : ops) {
      b.setInsertionPoint(op);
      b.setLoc(op.getLoc());
      lower(op);
      op.erase();
    }
  };
  llvm::MapVector<Attribute, Value> maps;
  lowerEach(collect<LaneBulkCopyOp>(kernel), [&](LaneBulkCopyOp op) {
    Value &map = maps[op.getMap()];
    if (!map)
      map = addMapArgument(b, kernel);
    lowerCopy(b, op, map);
  });
  lowerEach(collect<HoldSignalOp>(kernel), [&](HoldSignalOp op) {
    callIntrinsic(b, "llvm.nvvm.cp.async.mbarrier.arrive.shared", {},
                  op.getSignal());
  });
  lowerEach(collect<ExpectBytesOp>(kernel), [&](ExpectBytesOp op) {
    callIntrinsic(b, "llvm.nvvm.mbarrier.expect.tx.scope.cta.space.cta", {},
                  {op.getSignal(), b.word(op.getBytes())});
  });
  lowerEach(collect<RaiseSignalOp>(kernel),
            [&](RaiseSignalOp op) { lowerRaise(b, op); });
  lowerEach(collect<AwaitSignalOp>(kernel),
            [&](AwaitSignalOp op) { lowerAwait(b, op); });

  b.setInsertionPoint(inits.front());
  b.when(b.isFirstThread(), [&] {
    for (Value map : llvm::make_second_range(maps))
      callIntrinsic(b, "llvm.nvvm.prefetch.tensormap", {}, map);
  });
  b.setInsertionPointAfter(inits.back());
  BarrierOp::create(b).setForGroups(true);
  lowerEach(inits, [&](InitSignalsOp op) { lowerInit(b, op); });
  return b.getArrayAttr(llvm::to_vector(maps.keys()));
}

} // namespace mla
