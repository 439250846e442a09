// Orders a lane's program so that LLVM's AMD back end schedules it well.
//
// Nothing here changes what a kernel computes.

#include "SteerAmd.h"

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

void steerAmd(func::FuncOp kernel, const GpuConfig &config) {
  separateStretches(kernel, config);
  kernel.walk(groupScalarLoads);
  // The sums are zeroed, and the loop's addresses made, behind the first
  // copies.
  for (scf::ForOp loop : collect<scf::ForOp>(kernel))
    if (isInnermostLoop(loop) && holdsMainLoop(loop))
      if (auto commits = loop->getBlock()->getOps<CommitOp>();
          !commits.empty()) {
        OpBuilder b(*commits.begin());
        ROCDL::SchedBarrier::create(b, loop.getLoc(), 0);
      }
}

} // namespace mla
