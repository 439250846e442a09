// What the GPU passes share.

#include "Support.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/ControlFlowSinkUtils.h"

using namespace mlir;

namespace mla {

static constexpr int64_t maxThreads = 1024;
static constexpr int64_t maxStages = 8;

std::optional<GpuConfig> GpuConfig::read(ModuleOp module) {
  auto name = module->getAttrOfType<StringAttr>(targetAttrName);
  const GpuTarget *target = name ? findGpuTarget(name.getValue()) : nullptr;
  if (!target) {
    emitError(module.getLoc())
        << "this pass needs a module whose '" << targetAttrName
        << "' is one of " << gpuTargetNames();
    return std::nullopt;
  }
  auto params = module->getAttrOfType<DictionaryAttr>(paramsAttrName);
  auto param = [&](StringRef key, int64_t fallback) {
    auto value = params ? params.getAs<IntegerAttr>(key) : nullptr;
    return value ? value.getValue().getSExtValue() : fallback;
  };
  int64_t warps = param("warps", 4), stages = param("stages", 2),
          kWarps = param("k_warps", 0);
  int64_t blocks = std::max<int64_t>(param("occupancy", 1), 1);
  int64_t maxWarps = maxThreads >> target->laneBits;
  bool warpSpecialize = param("warp_specialize", 0) && target->groupInstruction;
  auto refuse = [&] {
    return emitError(module.getLoc()) << "impossible schedule: ";
  };
  if (warps < 1 || warps > maxWarps || !llvm::isPowerOf2_64(warps))
    refuse() << "warps is " << warps << ", but must be a power of two up to "
             << maxWarps << " on " << target->name;
  else if (stages < 1 || stages > maxStages)
    refuse() << "stages is " << stages << ", but must be from 1 to "
             << maxStages;
  else if (kWarps < 0 || kWarps > maxThreads ||
           (kWarps && !llvm::isPowerOf2_64(kWarps)))
    refuse() << "k_warps is " << kWarps << ", but must be 0 or a power of two";
  else if (blocks * warps > 2 * maxWarps)
    refuse() << blocks << " blocks of " << warps
             << " warps do not fit on one compute unit, which holds "
             << 2 * maxWarps;
  else
    return GpuConfig{target,
                     {target->laneBits, llvm::Log2_64(warps)},
                     unsigned(stages),
                     unsigned(kWarps),
                     unsigned(blocks),
                     param("replicate", 0) != 0,
                     param("fp8_products", 0) != 0,
                     param("fp16_products", 0) != 0,
                     param("bulk", 0) != 0 && !target->bulkCopy.empty(),
                     warpSpecialize,
                     param("nontemporal", 0) != 0};
  return std::nullopt;
}

GpuConfig GpuConfig::at(Operation *op) const {
  GpuConfig own = *this;
  auto partition = isa<PartitionOp>(op) ? cast<PartitionOp>(op)
                                        : op->getParentOfType<PartitionOp>();
  if (partition)
    own.block.warpBits = llvm::Log2_32(partition.getWarps());
  return own;
}

SmallVector<Operation *> programsOf(func::FuncOp kernel) {
  auto programs = llvm::to_vector_of<Operation *>(kernel.getOps<PartitionOp>());
  if (programs.empty())
    programs.push_back(kernel);
  return programs;
}

unsigned launchedWarps(func::FuncOp kernel, const GpuConfig &config) {
  unsigned warps = 0;
  for (Operation *program : programsOf(kernel))
    warps += config.at(program).warps();
  return warps;
}

unsigned registersAtLaunch(func::FuncOp kernel, const GpuConfig &config) {
  // Each of four SIMDs has 512 registers for each lane, given out in eights.
  return llvm::alignDown(
      512 / llvm::divideCeil(launchedWarps(kernel, config) * config.blocks, 4u),
      8);
}

bool isInChannel(Value buffer) {
  return !buffer.getDefiningOp()->getParentOfType<PartitionOp>() &&
         llvm::any_of(buffer.getUsers(), [](Operation *user) {
           return bool(user->getParentOfType<PartitionOp>());
         });
}

Layout GpuConfig::prefetchLayout(Type tile) const {
  // Memory is read 64 bytes at a time. A thread keeps to one row where it can,
  // and so to one address.
  TileShape shape = shapeOf(tile);
  Bases order = splitBits(shape.mask(0));
  llvm::append_range(
      order,
      llvm::reverse(splitBits(shape.mask(1) & -(8 * 64 / storageBits(tile)))));
  return dealBits(order, 0, block);
}

unsigned GpuConfig::stripColumns(Type tile) const {
  // Half bytes are read a word at a time, and a swizzle must then be able to
  // reach all 32 banks.
  unsigned bits = storageBits(tile);
  return 8 * (bits < 8 ? 128 : target->stripBytes) / bits;
}

Layout GpuConfig::copyLayout(Type tile, unsigned bytes,
                             ArrayRef<uint32_t> order) const {
  unsigned vectorBits = llvm::Log2_32(8 * bytes / storageBits(tile));
  // A warp's rows are neighbours, so its copies of one strip are too.
  Bases dealt(order);
  auto *rows = dealt.begin() + vectorBits + block.laneBits;
  auto *end = std::find_if(rows, dealt.end(), [&](uint32_t base) {
    return base < shapeOf(tile).columns();
  });
  if (end - rows > block.warpBits)
    std::rotate(rows, end - block.warpBits, end);
  return dealBits(dealt, vectorBits, block);
}

static LogicalResult requireLayouts(Operation *program, BlockShape block) {
  for (Operation *op : collect<Operation *>(program))
    for (Value tile : llvm::concat<Value>(ValueRange(op->getOperands()),
                                          ValueRange(op->getResults()))) {
      if (!isTile(tile))
        continue;
      auto layout = dyn_cast_or_null<LayoutAttr>(tileType(tile).getEncoding());
      if (!layout)
        return op->emitOpError(
            "has a tile with no layout; run mla-assign-layouts first");
      if (layout.getLanes().size() != block.laneBits ||
          layout.getWarps().size() != block.warpBits)
        return op->emitOpError("needs layouts with ")
               << block.laneBits << " lane bits and " << block.warpBits
               << " warp bits, but has " << layout;
    }
  return success();
}

LogicalResult requireLayouts(func::FuncOp kernel, const GpuConfig &config) {
  return success(llvm::all_of(programsOf(kernel), [&](Operation *program) {
    return succeeded(requireLayouts(program, config.at(program).block));
  }));
}

Value baseOf(Operation *access) {
  return TypeSwitch<Operation *, Value>(access)
      .Case<LoadOp, CopyOp, StoreOp>([](auto known) -> Value {
        auto view = known.getView().template getDefiningOp<ViewOp>();
        return view ? view.getBase() : Value(known.getView());
      })
      .Default(Value());
}

bool isWrittenIn(Operation *scope, Value base) {
  for (Operation *view : base.getUsers())
    for (Operation *access : view->getUsers())
      if (isa<StoreOp, ArriveOp, BlockArriveOp>(access) &&
          scope->isAncestor(access))
        return true;
  return false;
}

bool mayTrap(Operation *op) {
  if (!isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op))
    return false;
  Value divisor = op->getOperand(1);
  if (auto splat = divisor.getDefiningOp<SplatOp>())
    divisor = splat.getValue();
  return getConstantIntValue(divisor).value_or(0) < 1;
}

// Beside dots, a loop that has none is a part of the arithmetic.
bool isInnermostLoop(scf::ForOp loop) {
  auto isDot = llvm::IsaPred<BlockDotOp, GroupDotOp>;
  SmallVector<Operation *> ops = collect<Operation *>(loop);
  auto dots = llvm::make_filter_range(ops, isDot);
  if (dots.empty())
    return llvm::count_if(ops, llvm::IsaPred<scf::ForOp>) == 1;
  return llvm::all_of(dots, [&](Operation *dot) {
    return dot->getParentOfType<scf::ForOp>() == loop;
  });
}

void hoistAbove(Operation *op, Operation *point) {
  if (!op || op->getBlock() != point->getBlock() || op->isBeforeInBlock(point))
    return;
  for (Value operand : op->getOperands())
    hoistAbove(operand.getDefiningOp(), point);
  op->moveBefore(point);
}

void takeSources(Operation *op, DenseSet<Operation *> &left,
                 function_ref<void(Operation *)> take) {
  // A chain of scalars can be too long to recurse along.
  SmallVector<std::pair<Operation *, unsigned>> path{{op, 0}};
  while (!path.empty()) {
    auto &[user, next] = path.back();
    if (next == user->getNumOperands()) {
      if (Operation *done = path.pop_back_val().first; done != op)
        take(done);
    } else if (Operation *source = user->getOperand(next++).getDefiningOp();
               left.erase(source)) {
      path.emplace_back(source, 0);
    }
  }
}

void sinkToUsers(ArrayRef<Operation *> ops,
                 function_ref<bool(Operation *)> isMovable) {
  DenseSet<Operation *> left(
      llvm::from_range, llvm::make_filter_range(ops.drop_back(), isMovable));
  for (Operation *op : ops)
    if (op == ops.back() || !isMovable(op))
      op->walk([&](Operation *inner) {
        takeSources(inner, left,
                    [&](Operation *source) { source->moveBefore(op); });
      });
  for (Operation *op : ops)
    if (left.contains(op))
      op->moveBefore(ops.back());
}

void sinkTiles(MutableArrayRef<Region> regions) {
  DominanceInfo dominance;
  controlFlowSink(
      regions, dominance,
      [](Operation *op, Region *) {
        return isPure(op) && !op->getNumRegions() &&
               llvm::any_of(op->getResults(), isTile);
      },
      [](Operation *op, Region *region) {
        op->moveBefore(&region->front(), region->front().begin());
      });
}

void eraseDeadOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
}

NumberFormat formatOf(Type tileOrElement) {
  return TypeSwitch<Type, NumberFormat>(getElementTypeOrSelf(tileOrElement))
      .Case([](BFloat16Type) { return NumberFormat::BF16; })
      .Case([](Float16Type) { return NumberFormat::F16; })
      .Case([](Float8E4M3FNType) { return NumberFormat::E4M3; })
      .Case([](Float8E4M3FNUZType) { return NumberFormat::E4M3Fnuz; })
      .Case([](Float8E5M2Type) { return NumberFormat::E5M2; })
      .Case([](Float4E2M1FNType) { return NumberFormat::E2M1; })
      .Case([](Float8E8M0FNUType) { return NumberFormat::E8M0; })
      .Default(NumberFormat::F32);
}

uint32_t reducedBits(Type source, std::optional<uint32_t> axis) {
  TileShape shape = shapeOf(source);
  return axis ? shape.mask(*axis) : shape.elements() - 1;
}

bool crossesWarps(ReduceOp reduce, const Layout &source) {
  return reachOf(source.warps) &
         reducedBits(reduce.getSource().getType(), reduce.getAxis());
}

unsigned widenShift(NumberFormat format) {
  // bf16's exponent bias less the format's.
  return 127 - (format == NumberFormat::E2M1   ? 1
                : format == NumberFormat::E4M3 ? 7
                                               : 8);
}

static unsigned significantBits(NumberFormat format) {
  switch (format) {
  case NumberFormat::F32:
    return 24;
  case NumberFormat::F16:
    return 11;
  case NumberFormat::BF16:
    return 8;
  case NumberFormat::E4M3:
  case NumberFormat::E4M3Fnuz:
    return 4;
  case NumberFormat::E5M2:
    return 3;
  case NumberFormat::E2M1:
    return 2;
  case NumberFormat::E8M0:
    // A power of two adds none to a product.
    return 0;
  }
  llvm_unreachable("unknown format");
}

bool multipliesExactly(NumberFormat values, NumberFormat scales) {
  return significantBits(values) + significantBits(scales) <=
         significantBits(NumberFormat::BF16);
}

const Conversion *findConversion(WidenOp widen, const GpuTarget &target) {
  const Conversion *conversion = target.findConversion(
      formatOf(widen.getValues().getType()), formatOf(widen.getType()));
  Value scales = widen.getScales();
  return conversion && storageBits(widen.getType()) == 16 &&
                 (!scales || (conversion->scales &&
                              formatOf(scales.getType()) == NumberFormat::E8M0))
             ? conversion
             : nullptr;
}

bool scalesInPairs(WidenOp widen) {
  NumberFormat scales = formatOf(widen.getScales().getType());
  return widen.getType().getElementType().isBF16() &&
         storageBits(widen.getValues().getType()) <= 8 &&
         (scales == NumberFormat::BF16 ||
          multipliesExactly(formatOf(widen.getValues().getType()), scales));
}

unsigned shiftInScales(WidenOp widen, const GpuTarget &target) {
  if (!widen.getScales() || !widensByShifting(widen, target) ||
      formatOf(widen.getScales().getType()) != NumberFormat::E4M3)
    return 0;
  unsigned missing =
      widenShift(formatOf(widen.getValues().getType())) - widen.getShift();
  // An e4m3 is under 2^9.
  return missing + 9 <= 128 ? missing : 0;
}

bool widensByShifting(WidenOp widen, const GpuTarget &target) {
  NumberFormat from = formatOf(widen.getValues().getType());
  // fp4 has no NaN to lose, and that of e4m3fnuz is cheap to put back.
  bool exact = (from == NumberFormat::E2M1 || from == NumberFormat::E4M3Fnuz) &&
               formatOf(widen.getType()) == NumberFormat::BF16 &&
               (!widen.getScales() || scalesInPairs(widen));
  return widen.getShift() || widen.getIgnoreNan() ||
         (exact && target.pairs(NumberFormat::BF16));
}

} // namespace mla
