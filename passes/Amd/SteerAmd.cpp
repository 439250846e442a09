// Orders a lane's program so that LLVM's AMD back end schedules it well.
//
// Nothing here changes what a kernel computes.

#include "SteerAmd.h"
#include "../Gpu/Lanes/Lanes.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;

namespace mla {

using Stretch = SmallVector<Operation *>;

namespace {
/// What a value follows from: constants and the kernel's arguments, the
/// thread's number too, or more.
enum class Origin { Launch, Thread, Other };
using Origins = DenseMap<Value, Origin>;
} // namespace

static Origins findOrigins(func::FuncOp kernel) {
  Origins origins;
  for (Value argument : kernel.getArguments())
    origins[argument] = Origin::Launch;
  kernel.walk([&](Operation *op) {
    bool isCheap = isa<UniformOp>(op) ||
                   (isPure(op) && !op->getNumRegions() && !mayTrap(op));
    Origin origin = isa<ThreadIdOp>(op) ? Origin::Thread
                    : isCheap           ? Origin::Launch
                                        : Origin::Other;
    for (Value operand : op->getOperands())
      origin = std::max(origin, origins.lookup_or(operand, Origin::Other));
    for (Value result : op->getResults())
      origins[result] = origin;
  });
  return origins;
}

/// Makes `value` again, from a thread number that LLVM cannot see through.
static Value remake(LaneBuilder &b, Value value, const Origins &origins,
                    IRMapping &made) {
  if (made.contains(value) ||
      origins.lookup_or(value, Origin::Other) != Origin::Thread)
    return made.lookupOrDefault(value);
  Operation *op = value.getDefiningOp();
  for (Value operand : op->getOperands())
    remake(b, operand, origins, made);
  if (isa<ThreadIdOp>(op))
    made.map(value, b.mask(b.assembly(value.getType(), "", "=v,0", value),
                           b.config.block.threads() - 1));
  else
    b.clone(*op, made);
  return made.lookup(value);
}

static bool holdsMainLoop(Operation *op) {
  return llvm::any_of(collect<scf::ForOp>(op), [](scf::ForOp loop) {
    return !collect<MmaOp>(loop).empty();
  });
}

/// Each innermost loop with dots, and the ops on each side of it.
static void findStretches(Block &block, SmallVector<Stretch> &stretches) {
  stretches.emplace_back();
  for (Operation &op : block) {
    if (!holdsMainLoop(&op)) {
      stretches.back().push_back(&op);
      continue;
    }
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && isInnermostLoop(loop))
      stretches.push_back({loop});
    else
      for (Region &region : op.getRegions())
        for (Block &inner : region)
          findStretches(inner, stretches);
    stretches.emplace_back();
  }
}

/// LLVM would work out all of a lane's addresses at the kernel's start. That
/// delays the first loads, and holds registers throughout the main loop. So
/// each stretch gets its own.
static void separateStretches(func::FuncOp kernel, const GpuConfig &config) {
  LaneBuilder b(kernel, config);
  Origins origins = findOrigins(kernel);
  SmallVector<Stretch> stretches;
  findStretches(kernel.front(), stretches);
  // The last goes first, so that what it copies is still as it was.
  for (const Stretch &stretch : llvm::reverse(llvm::drop_begin(stretches))) {
    IRMapping made;
    for (Operation *top : stretch) {
      b.setInsertionPoint(stretch.front());
      top->walk<WalkOrder::PreOrder>([&](Operation *op) {
        for (OpOperand &use : op->getOpOperands())
          use.set(remake(b, use.get(), origins, made));
        made.map(op->getResults(), op->getResults());
      });
    }
  }
  eraseDeadOps(kernel);
}

/// The back end would wait for each scalar load before it starts the next. So
/// those that need none of the others go together.
static void groupScalarLoads(Block *block) {
  // The group's end, and what needs its results.
  Operation *end = nullptr;
  DenseSet<Operation *> later;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*block))) {
    auto load = dyn_cast<LLVM::LoadOp>(op);
    bool isScalar = load && load.getInvariant();
    bool waits = llvm::any_of(op->getOperands(), [&](Value operand) {
      return later.contains(operand.getDefiningOp());
    });
    if (isScalar ? waits : op->getNumRegions() || !isMemoryEffectFree(op)) {
      end = nullptr;
      later.clear();
    }
    if (isScalar && end) {
      hoistAbove(op, end);
    } else if (isScalar) {
      OpBuilder b(op->getNextNode());
      end = ROCDL::SchedBarrier::create(b, op->getLoc(), 0);
    }
    if (isScalar || (waits && end))
      later.insert(op);
  }
}

/// The chip cannot divide integers, and LLVM's way takes twelve instructions
/// and as many for the divisor. (x + 1/2) / d is 2^-33 of itself away from any
/// integer, so in f64 a product with 1 / d has the same whole part.
static void divideInF64(func::FuncOp kernel, const GpuConfig &config) {
  LaneBuilder b(kernel, config);
  Type f64 = b.getF64Type();
  for (Operation *op : collect<Operation *>(kernel)) {
    if (!isa<arith::DivUIOp, arith::RemUIOp>(op) ||
        !op->getResult(0).getType().isInteger(32) ||
        matchPattern(op->getOperand(1), m_Constant()))
      continue;
    b.setInsertionPoint(op);
    Value x = op->getOperand(0), d = op->getOperand(1);
    Value inverse = arith::DivFOp::create(b, b.constant(b.getF64FloatAttr(1)),
                                          arith::UIToFPOp::create(b, f64, d),
                                          arith::FastMathFlags::afn);
    Value half =
        arith::MulFOp::create(b, inverse, b.constant(b.getF64FloatAttr(0.5)));
    Value result = arith::FPToUIOp::create(
        b, x.getType(),
        math::FmaOp::create(b, arith::UIToFPOp::create(b, f64, x), inverse,
                            half));
    if (isa<arith::RemUIOp>(op))
      result = arith::SubIOp::create(b, x, arith::MulIOp::create(b, result, d));
    op->getResult(0).replaceAllUsesWith(result);
    op->erase();
  }
}

/// The first tile is asked for as soon as its indices have come. The loop's
/// other operands and its addresses then overlap the wait for that.
static void copyFirst(scf::ForOp loop) {
  auto commits = loop->getBlock()->getOps<CommitOp>();
  if (commits.empty() || loop->isBeforeInBlock(*commits.begin()))
    return;
  OpBuilder b(*commits.begin());
  SmallVector<Operation *> ops{
      ROCDL::SchedBarrier::create(b, loop.getLoc(), 0)};
  auto writesMemory = [](Operation *op) {
    auto barrier = dyn_cast<BarrierOp>(op);
    return (barrier && barrier.getForGlobal()) ||
           llvm::any_of(collect<LLVM::StoreOp>(op), [](LLVM::StoreOp store) {
             return store.getAddr().getType().getAddressSpace() == 1;
           });
  };
  for (Operation *op = ops.back()->getPrevNode(); op && !writesMemory(op);
       op = op->getPrevNode())
    ops.push_back(op);
  std::reverse(ops.begin(), ops.end());
  ops.push_back(*commits.begin());
  // With more tiles under way, the indices that the loop starts with can wait.
  DenseSet<Operation *> idle(llvm::from_range, ops);
  for (Operation &op :
       llvm::make_range(ops.front()->getIterator(), loop->getIterator()))
    if (isa<LaneCopyOp>(op) && !idle.contains(&op))
      takeSources(&op, idle, [](Operation *) {});
  bool hasMore = llvm::count_if(commits, [&](CommitOp commit) {
                   return commit->isBeforeInBlock(loop);
                 }) > 1;
  sinkToUsers(ops, [&](Operation *op) {
    auto load = dyn_cast<LLVM::LoadOp>(op);
    if (!load)
      return !op->getNumRegions() && isPure(op);
    return !isSharedRead(op) && !load.getInvariant() &&
           (isa<VectorType>(load.getType()) || (hasMore && idle.contains(op)));
  });
}

void steerAmd(func::FuncOp kernel, const GpuConfig &config) {
  separateStretches(kernel, config);
  divideInF64(kernel, config);
  for (scf::ForOp loop : collect<scf::ForOp>(kernel))
    if (isInnermostLoop(loop) && holdsMainLoop(loop))
      copyFirst(loop);
  kernel.walk(groupScalarLoads);
}

} // namespace mla
