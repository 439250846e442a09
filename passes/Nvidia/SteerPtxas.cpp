// Orders a lane's program so that ptxas schedules it well.
//
// ptxas orders instructions for throughput, and a short kernel's time is mostly
// latency. Nothing here changes what a kernel computes.

#include "SteerPtxas.h"
#include "../Gpu/Lanes/Lanes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <map>

using namespace mlir;

namespace mla {

/// The registers that addresses and the work on one row take.
static constexpr unsigned besideRows = 40;

/// Makes the i32 among `values` be computed here. They feed a sleep of at most
/// a nanosecond, since ptxas drops or delays what nothing needs.
static void demand(ImplicitLocOpBuilder &b, ValueRange values) {
  Value one = arith::ConstantIntOp::create(b, 1, 32), bit = one;
  for (Value value : values)
    if (value.getType().isInteger(32))
      bit = arith::AndIOp::create(b, bit, value);
  if (bit != one)
    NVVM::NanosleepOp::create(b, bit);
}

/// Arguments are read through a cache that is cold at each launch. This takes
/// its misses early, together, and while the previous kernel runs.
static void touchArguments(func::FuncOp kernel) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  demand(b, kernel.getArguments());
}

/// ptxas moves no load past a sleep.
static Operation *pinLoads(ImplicitLocOpBuilder &b) {
  return NVVM::NanosleepOp::create(b, arith::ConstantIntOp::create(b, 0, 32));
}

/// ptxas starts wide loads behind the uses of narrow ones, which makes two
/// trips to memory of one.
static void issueTogether(ArrayRef<Operation *> loads) {
  if (loads.empty() || !isa<VectorType>(loads.front()->getResult(0).getType()))
    return;
  ImplicitLocOpBuilder b(loads.back()->getLoc(), loads.back()->getNextNode());
  pinLoads(b);
}

/// Arithmetic that needs nothing from memory can overlap the previous kernel.
static void hoistArithmeticAbove(AwaitPreviousOp await) {
  Block *block = await->getBlock();
  SetVector<Operation *> later;
  for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
           std::next(await->getIterator()), std::prev(block->end())))) {
    bool isPure = !op.getNumRegions() && isMemoryEffectFree(&op);
    if (!isPure && !isa<LLVM::LoadOp>(op))
      break;
    if (isPure && llvm::none_of(op.getOperands(), [&](Value operand) {
          return later.contains(operand.getDefiningOp());
        }))
      op.moveBefore(await);
    else
      later.insert(&op);
  }
  // ptxas would start the wait first, unless something ahead of it needs the
  // addresses.
  ImplicitLocOpBuilder b(await.getLoc(), await);
  SetVector<Value> words;
  SmallVector<Operation *> firstLoads;
  for (Operation *op : later)
    if (Operation *source =
            isa<LLVM::LoadOp>(op) ? op->getOperand(0).getDefiningOp() : nullptr;
        source && !later.contains(source)) {
      firstLoads.push_back(op);
      Value address =
          LLVM::PtrToIntOp::create(b, b.getI64Type(), op->getOperand(0));
      words.insert(arith::TruncIOp::create(
          b, b.getI32Type(),
          arith::ShRUIOp::create(b, address,
                                 arith::ConstantIntOp::create(b, 4, 64))));
    }
  demand(b, words.getArrayRef());
  issueTogether(firstLoads);
}

/// ptxas hoists little, and LLVM so much that registers run out. This takes
/// just what every iteration of an innermost loop would compute.
static void hoistFromInnermost(scf::ForOp loop) {
  // The partition that only copies has time to spare, and no registers.
  if (isInnermostLoop(loop) && !(loop->getParentOfType<PartitionOp>() &&
                                 loop.getOps<GroupMmaOp>().empty()))
    hoistInvariants(loop);
}

/// Without a barrier, ptxas moves the loads that a loop needs behind its first
/// copies, where they wait for all of those.
static void keepLoadsFirst(scf::ForOp loop) {
  auto copies = loop->getBlock()->getOps<LaneCopyOp>();
  if (copies.empty() || !(*copies.begin())->isBeforeInBlock(loop))
    return;
  OpBuilder b(*copies.begin());
  BarrierOp::create(b, loop.getLoc());
}

/// Nor may a reduction of those loads come before the copies, which would then
/// wait for them. ptxas hoists arithmetic over all but a trap. This one is
/// never taken, as a kernel that copies has shared memory.
static void keepUsesLast(scf::ForOp loop) {
  Operation *commit = loop->getPrevNode();
  bool reduces = false;
  for (; commit && !isa<CommitOp>(commit); commit = commit->getPrevNode())
    reduces |= isa<ExchangeOp>(commit);
  if (!commit || !reduces)
    return;
  ImplicitLocOpBuilder b(loop.getLoc(), commit->getNextNode());
  Value bytes =
      LLVM::CallIntrinsicOp::create(
          b, b.getI32Type(),
          b.getStringAttr("llvm.nvvm.read.ptx.sreg.dynamic_smem_size"), {})
          .getResult(0);
  auto never = scf::IfOp::create(
      b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, bytes,
                               arith::ConstantIntOp::create(b, 0, 32)));
  b.setInsertionPointToStart(never.thenBlock());
  LLVM::Trap::create(b);
}

static bool isWideGlobalLoad(Operation *op) {
  auto load = dyn_cast<LLVM::LoadOp>(op);
  return load && !isSharedRead(op) && isa<VectorType>(load.getType());
}

static bool isSharedStore(Operation *op) {
  auto store = dyn_cast<LLVM::StoreOp>(op);
  return isa<MatrixStoreOp>(op) ||
         (store && store.getAddr().getType().getAddressSpace() == 3);
}

static bool isArithmeticInWarp(Operation *op) {
  return !op->getNumRegions() && (isPure(op) || isa<ShuffleOp, ExchangeOp>(op));
}

/// Puts the first run of stores in the order of the last load that each needs.
/// After a reduction of rows, that goes row by row.
static void storeRowByRow(ArrayRef<Operation *> ops) {
  DenseMap<Operation *, size_t> lastLoad;
  std::multimap<size_t, Operation *> stores;
  Operation *end = nullptr;
  for (auto [i, op] : llvm::enumerate(ops)) {
    size_t last = isWideGlobalLoad(op) ? i : 0;
    for (Value operand : op->getOperands())
      last = std::max(last, lastLoad.lookup(operand.getDefiningOp()));
    lastLoad[op] = last;
    if (isSharedStore(op)) {
      stores.emplace(last, op);
      end = op->getNextNode();
    } else if (end && !isArithmeticInWarp(op)) {
      break;
    }
  }
  for (Operation *store : llvm::make_second_range(stores))
    store->moveBefore(end);
}

/// Starts the loads of as many of the next rows as `registers` hold, whenever a
/// row has been stored. ptxas would have only a few in flight.
static void loadRowsAhead(ArrayRef<Operation *> ops, unsigned registers) {
  struct Row {
    Operation *start;
    SmallVector<Operation *> loads;
    unsigned words = 0;
  };
  SmallVector<Row> rows;
  bool wasStored = true;
  for (Operation *op : ops) {
    wasStored |= isSharedStore(op);
    if (isSharedStore(op) || isArithmeticInWarp(op))
      continue;
    if (!isWideGlobalLoad(op)) {
      // Later loads may need this op, or have to follow it.
      if (rows.empty())
        continue;
      break;
    }
    if (std::exchange(wasStored, false)) {
      ImplicitLocOpBuilder b(op->getLoc(), op);
      rows.push_back({pinLoads(b)});
    }
    rows.back().loads.push_back(op);
    rows.back().words +=
        cast<VectorType>(op->getResult(0).getType()).getNumElements();
  }
  DenseSet<Operation *> needed;
  for (auto [i, row] : llvm::enumerate(rows)) {
    size_t ahead = std::max(registers / row.words, 1u) - 1;
    Operation *point = rows[i - std::min(i, ahead)].start;
    needed.insert(point);
    for (Operation *load : row.loads)
      hoistAbove(load, point);
  }
  for (Row &row : rows)
    if (!needed.contains(row.start))
      row.start->erase();
}

/// ptxas keeps to the order that it is given, in which each op makes a whole
/// tile. Ahead of a partition's dots, that would spill their lhs. So would
/// loading all of it before any row has been reduced.
static void goElementByElement(scf::ForOp loop) {
  auto partition = loop->getParentOfType<PartitionOp>();
  if (!partition || loop.getOps<GroupMmaOp>().empty())
    return;
  auto prologue = [&] {
    return llvm::to_vector(llvm::make_pointer_range(
        llvm::make_range(loop->getBlock()->begin(), ++loop->getIterator())));
  };
  bool reduces = llvm::any_of(prologue(), llvm::IsaPred<ExchangeOp>);
  if (reduces)
    storeRowByRow(prologue());
  sinkToUsers(prologue(), [&](Operation *op) {
    return isArithmeticInWarp(op) || (reduces && isWideGlobalLoad(op));
  });
  if (reduces)
    loadRowsAhead(prologue(), partition.getRegisters() - besideRows);
}

void steerPtxas(func::FuncOp kernel) {
  llvm::for_each(collect<scf::ForOp>(kernel), goElementByElement);
  llvm::for_each(collect<AwaitPreviousOp>(kernel), hoistArithmeticAbove);
  touchArguments(kernel);
  kernel.walk(hoistFromInnermost);
  kernel.walk(keepLoadsFirst);
  llvm::for_each(collect<scf::ForOp>(kernel), keepUsesLast);
}

} // namespace mla
