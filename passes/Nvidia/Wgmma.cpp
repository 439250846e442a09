// Lowers the group instruction to Hopper's wgmma.

#include "Wgmma.h"

#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace mla {

namespace {
/// The PTX ISA's matrix descriptor. Addresses and strides count 16 bytes.
class Descriptor {
public:
  Descriptor(LaneBuilder &b, Value start, Type tile) : b(b) {
    TileShape shape = shapeOf(tile);
    uint32_t stripBytes =
        std::min(b.config.stripColumns(tile), shape.columns()) *
        storageBits(tile) / 8;
    uint32_t nextStrip = shape.size(0) * stripBytes,
             nextEightRows = 8 * stripBytes;
    // Swizzles of 128, 64 and 32 bytes are modes 1, 2 and 3.
    high = nextEightRows / 16 | (8 - llvm::Log2_32(stripBytes)) << 30;
    Value address = b.mask(
        b.shiftLeft(LLVM::PtrToIntOp::create(b, b.getI32Type(), start), -4),
        0x3fff);
    low = b.with<arith::OrIOp>(address, nextStrip / 16 << 16);
  }

  Value at(uint32_t offset) const {
    return b.reinterpret(
        b.vectorOf({b.with<arith::AddIOp>(low, offset / 16), b.word(high)}),
        b.getI64Type());
  }

private:
  LaneBuilder &b;
  Value low;
  uint32_t high;
};
} // namespace

/// Gives `sum` anew, so that no use of it can move above the wait.
static Value afterWait(LaneBuilder &b, Value sum) {
  return b.assembly(sum.getType(), "", "=f,0", sum);
}

/// NVVM's op takes A from shared memory only.
static Value multiplyFromRegisters(LaneBuilder &b, GroupMmaOp op, Value sums,
                                   ValueRange a, Value descriptor,
                                   bool keepsSums) {
  size_t count = op.getC().size();
  SmallVector<Value> operands;
  for (int64_t i : llvm::seq<int64_t>(count))
    operands.push_back(b.createOrFold<LLVM::ExtractValueOp>(sums, i));
  llvm::append_range(operands, a);
  operands.push_back(descriptor);
  auto numbered = [](StringRef prefix, size_t first, size_t end) {
    return llvm::join(
        llvm::map_range(llvm::seq(first, end),
                        [&](size_t i) { return (prefix + Twine(i)).str(); }),
        ",");
  };
  std::string text = llvm::formatv(
      "{{ .reg .pred p; setp.ne.b32 p, {6}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} "
      "{{{2}}, {{{3}}, ${4}, p, 1, 1, {5}; }",
      2 * count,
      formatOf(op.getLhsTile()) == NumberFormat::F16 ? "f16" : "bf16",
      numbered("$", 0, count), numbered("$", 2 * count, 2 * count + a.size()),
      2 * count + a.size(), int(!op.getTransposed()), int(keepsSums));
  std::string constraints =
      llvm::join(SmallVector<StringRef>(count, "=f"), ",") + "," +
      numbered("", 0, count) + ",r,r,r,r,l";
  return b.assembly(sums.getType(), text, constraints, operands);
}

static bool isStep(Operation *op) {
  auto assembly = dyn_cast<LLVM::InlineAsmOp>(op);
  return assembly ? assembly.getAsmString().contains("wgmma")
                  : isa<NVVM::WgmmaMmaAsyncOp>(op);
}

LogicalResult checkWgmmaRegisters(func::FuncOp kernel,
                                  const GpuConfig &config) {
  // What ptxas 13.0 asks for beyond an instruction's own operands, at every n.
  constexpr size_t spare = 26;
  size_t budget = registersAtLaunch(kernel, config);
  for (GroupMmaOp op : collect<GroupMmaOp>(kernel))
    if (size_t needed = op.getC().size() + (op.getA().empty() ? 0 : 4) + spare;
        needed > budget)
      return emitError(op.getLoc())
             << "impossible schedule: this dot's wgmma needs " << needed
             << " registers a thread, but " << config.warps()
             << " warps with occupancy " << config.blocks << " leave " << budget
             << "; lower the occupancy or use smaller tiles";
  return success();
}

Lowered lowerWgmma(LaneBuilder &b, GroupMmaOp op) {
  MLIRContext *context = b.getContext();
  std::optional<Descriptor> lhs;
  if (op.getLhs())
    lhs.emplace(b, op.getLhs(), op.getLhsTile());
  Descriptor rhs(b, op.getRhs(), op.getRhsTile());
  auto type = LLVM::LLVMStructType::getLiteral(
      context, llvm::to_vector(op.getResultTypes()));
  Value sums = LLVM::PoisonOp::create(b, type);
  for (auto [i, sum] : llvm::enumerate(op.getC()))
    sums = LLVM::InsertValueOp::create(b, sums, sum, i);

  // Each lane holds two rows of a quarter of the columns.
  auto shape = NVVM::MMAShapeAttr::get(context, 64, 2 * int(op.getC().size()),
                                       256 / int(storageBits(op.getLhsTile())));
  NumberFormat format = formatOf(op.getLhsTile());
  NVVM::WGMMATypes operands =
      format == NumberFormat::E4M3  ? NVVM::WGMMATypes::e4m3
      : format == NumberFormat::F16 ? NVVM::WGMMATypes::f16
                                    : NVVM::WGMMATypes::bf16;
  // A run that goes on from another has no need of a fence: it has the same
  // shape.
  auto earlier = op.getC().front().getDefiningOp<LLVM::ExtractValueOp>();
  if (!earlier || !isStep(earlier.getContainer().getDefiningOp()))
    NVVM::WgmmaFenceAlignedOp::create(b);
  bool keepsSums = !llvm::all_of(
      op.getC(), [](Value sum) { return matchPattern(sum, m_AnyZeroFloat()); });
  for (auto [step, right] : llvm::enumerate(op.getRhsOffsets())) {
    sums =
        !lhs ? multiplyFromRegisters(b, op, sums, op.getA().slice(4 * step, 4),
                                     rhs.at(right), keepsSums)
             : NVVM::WgmmaMmaAsyncOp::create(
                   b, type, sums, lhs->at(op.getLhsOffsets()[step]),
                   rhs.at(right), shape, operands, operands,
                   NVVM::WGMMATypes::f32,
                   keepsSums ? NVVM::WGMMAScaleOut::one
                             : NVVM::WGMMAScaleOut::zero,
                   NVVM::WGMMAScaleIn::one, NVVM::WGMMAScaleIn::one,
                   NVVM::MMALayout::row,
                   op.getTransposed() ? NVVM::MMALayout::col
                                      : NVVM::MMALayout::row,
                   nullptr);
    keepsSums = true;
  }
  return llvm::map_to_vector(llvm::seq<int64_t>(op.getNumResults()),
                             [&](int64_t i) -> Value {
                               return LLVM::ExtractValueOp::create(b, sums, i);
                             });
}

Lowered lowerWgmmaFence(LaneBuilder &b, OpenBatchOp op) {
  // Keeps LLVM from computing a word behind the fence.
  SmallVector<Value> words =
      llvm::map_to_vector(op.getWords(), [&](Value word) {
        return b.assembly(word.getType(), "", "=r,0", word);
      });
  NVVM::WgmmaFenceAlignedOp::create(b);
  return words;
}

Lowered lowerWgmmaWait(LaneBuilder &b, CloseBatchOp op) {
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  NVVM::WgmmaWaitGroupSyncOp::create(b, op.getPending());
  return SmallVector<Value>();
}

Lowered lowerWgmmaWait(LaneBuilder &b, AwaitDotsOp op) {
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
  return llvm::map_to_vector(op.getSums(),
                             [&](Value sum) { return afterWait(b, sum); });
}

/// Warps spend most of a run of wgmmas waiting to issue the next one. Copies
/// that come just before the run are issued in that time instead.
static void issueCopiesDuring(NVVM::WgmmaFenceAlignedOp fence) {
  SmallVector<Operation *> copies, steps;
  for (Operation *op = fence->getPrevNode(); op; op = op->getPrevNode())
    if (isa<NVVM::CpAsyncOp, NVVM::CpAsyncCommitGroupOp>(op))
      copies.push_back(op);
    else if (!isa<NVVM::ShflOp, LLVM::LoadOp>(op) && !isMemoryEffectFree(op))
      break;
  for (Operation *op = fence->getNextNode();
       op && !isa<NVVM::WgmmaGroupSyncAlignedOp>(op); op = op->getNextNode())
    if (isStep(op))
      steps.push_back(op);
  // The list is in reverse, and so is the effect of moving each to just after a
  // step.
  for (auto [i, copy] : llvm::enumerate(copies))
    copy->moveAfter(steps[std::min(copies.size() - 1 - i, steps.size() - 1)]);
}

LogicalResult expandWgmmas(LLVM::LLVMFuncOp kernel) {
  llvm::for_each(collect<NVVM::WgmmaFenceAlignedOp>(kernel), issueCopiesDuring);
  RewritePatternSet patterns(kernel.getContext());
  populateNVVMToLLVMConversionPatterns(patterns);
  GreedyRewriteConfig config;
  config.setStrictness(GreedyRewriteStrictness::ExistingOps)
      .enableFolding(false);
  return applyOpPatternsGreedily(
      llvm::to_vector_of<Operation *>(collect<NVVM::WgmmaMmaAsyncOp>(kernel)),
      std::move(patterns), config);
}

} // namespace mla
