// Decides which partitions run each op of a kernel.
//
// Dots give their results a role, which spreads to all that depends on them.
// Then each partition takes what it needs, going backwards from the kernel's
// stores, and stopping at what another partition passes it.

#include "Roles.h"

#include "../Dots/DotSharing.h"

#include "mlir/Analysis/SliceAnalysis.h"

using namespace mlir;
using namespace mla;

bool mla::isDotLoop(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op);
  return loop && !loop.getOps<GroupDotOp>().empty() && isInnermostLoop(loop);
}

/// The values that a result of a loop or a branch, or a loop's own name for it,
/// is taken from.
static SmallVector<Value> sourcesOf(OpResult result) {
  unsigned nth = result.getResultNumber();
  if (auto loop = dyn_cast<scf::ForOp>(result.getOwner()))
    return {loop.getInits()[nth], loop.getYieldedValues()[nth]};
  auto branch = cast<scf::IfOp>(result.getOwner());
  return {branch.thenYield().getOperand(nth),
          branch.elseYield().getOperand(nth)};
}

/// The operands that steer a loop or a branch, and all those of another op.
static OperandRange ownOperands(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op);
  return loop ? op->getOperands().take_front(loop.getNumControlOperands())
              : op->getOperands();
}

/// Returns whether a role has changed.
bool Roles::spread(Operation *op) {
  bool changed = false;
  auto raise = [&](Value value, Role role) {
    auto [entry, isNew] = origins.try_emplace(value, role);
    changed |= isNew || entry->second < role;
    entry->second = std::max(entry->second, role);
  };
  auto inherit = [&](Value value, ValueRange sources) {
    for (Value source : sources)
      if (origins.contains(source))
        raise(value, origins.at(source));
  };
  if (isa<GroupDotOp>(op))
    raise(op->getResult(0), accumulates(op) ? Role::Sums : Role::Scores);
  if (auto store = dyn_cast<SharedStoreOp>(op))
    inherit(store.getBuffer(), store.getValue());
  if (auto copy = dyn_cast<CopyOp>(op))
    inherit(copy.getBuffer(), copy.getIndices());
  for (OpResult result : op->getResults()) {
    inherit(result, ownOperands(op));
    if (op->getNumRegions())
      inherit(result, sourcesOf(result));
  }
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    inherit(loop.getInductionVar(), ownOperands(op));
    for (auto [argument, result] :
         llvm::zip(loop.getRegionIterArgs(), loop.getResults()))
      inherit(argument, result);
  }
  return changed;
}

/// None if each reader fills a buffer of its own.
std::optional<Role> Roles::fillerOf(Value buffer) const {
  if (origins.contains(buffer))
    return origins.at(buffer);
  if (isDotLoop(buffer.getDefiningOp()->getParentOp()))
    return Role::Loads;
  return std::nullopt;
}

void Roles::refuse(Location loc, StringRef cause) {
  if (!std::exchange(refused, true))
    emitError(loc) << "impossible schedule: with warp_specialize, " << cause;
}

void Roles::need(Role role, Operation *op) {
  if (isa<func::FuncOp>(op) || !(*this)[role].ops.insert(op).second)
    return;
  need(role, op->getParentOp());
  for (Value operand : ownOperands(op))
    need(role, operand);
}

void Roles::needBuffer(Role role, Value buffer) {
  Role filler = fillerOf(buffer).value_or(role);
  if (filler != role) {
    passedBuffers[buffer] = filler;
    return need(filler, buffer);
  }
  need(role, buffer.getDefiningOp());
  for (Operation *user : buffer.getUsers()) {
    if (fillsBuffer(user) || isa<WaitOp>(user))
      need(role, user);
    if (isa<WaitOp>(user) && isa_and_present<CommitOp>(user->getPrevNode()))
      need(role, user->getPrevNode());
  }
}

/// Has `reader` read a tile that `writer` stores.
void Roles::receive(Role reader, Value tile, Role writer) {
  if (!isTile(tile))
    return refuse(tile.getLoc(),
                  "the sums cannot depend on a scalar that the scores give");
  ImplicitLocOpBuilder b(tile.getLoc(), tile.getContext());
  b.setInsertionPointAfterValue(tile);
  Value buffer = AllocOp::create(
      b, SharedType::get(b.getContext(), 1, tileType(tile)), nullptr);
  Value slot = arith::ConstantIntOp::create(b, 0, 32);
  SharedStoreOp::create(b, tile, buffer, slot);
  auto read = SharedLoadOp::create(b, tile.getType(), buffer, slot);
  origins[buffer] = writer;
  (*this)[reader].received[read] = tile;
  need(reader, read.getOperation());
}

/// Whether a value that follows from the scores is passed to the sums. What
/// comes after their loop costs little, so both partitions work that out.
static bool isPassed(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<BroadcastOp, SplatOp, arith::CmpFOp>(op) ||
      (isa_and_present<ReduceOp>(op) && !isTile(value)))
    return false;
  return isDotLoop(value.getParentBlock()->getParentOp()) ||
         (op && (isDotLoop(op) || isa<GroupDotOp>(op))) ||
         isa_and_present<ReduceOp>(op);
}

/// Whether a loop's copies take the tile as an index, and wait for memory for
/// it. A mask that needs it too gets it along with what they copy.
static bool isLoadedIndex(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !isTile(value) || !isDotLoop(op->getParentOp()) ||
      llvm::none_of(value.getUsers(), llvm::IsaPred<CopyOp>))
    return false;
  SetVector<Operation *> sources;
  BackwardSliceOptions options(
      [&](Operation *source) { return source->getBlock() == op->getBlock(); });
  options.inclusive = true;
  options.omitBlockArguments = true;
  (void)getBackwardSlice(op, &sources, options);
  return llvm::any_of(sources, llvm::IsaPred<LoadOp>);
}

void Roles::need(Role role, Value value) {
  Slice &slice = (*this)[role];
  if (!slice.values.insert(value).second)
    return;
  if (isa<SharedType>(value.getType()))
    return needBuffer(role, value);
  if (role == Role::Sums && origins.contains(value) &&
      origins.at(value) == Role::Scores && isPassed(value))
    return receive(role, value, Role::Scores);
  if (role == Role::Scores && isLoadedIndex(value))
    return receive(role, value, Role::Loads);
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp());
    if (loop && argument != loop.getInductionVar())
      need(role, loop.getTiedLoopResult(argument));
    return;
  }
  need(role, value.getDefiningOp());
  if (value.getDefiningOp()->getNumRegions())
    for (Value source : sourcesOf(cast<OpResult>(value)))
      need(role, source);
}

/// The loads come to an outer loop's next iteration some tiles before the
/// scores do. They ask for the tiles that the scores will then wait for.
void Roles::prefetchForScores(ArrayRef<Operation *> ops) {
  SmallVector<PrefetchOp> made;
  auto prefetch = [&](auto read, RankedTensorType tile) {
    auto loop = read->template getParentOfType<scf::ForOp>();
    auto isSame = [&](PrefetchOp other) {
      return other.getView() == read.getView() && other.getTile() == tile &&
             llvm::equal(other.getIndices(), read.getIndices());
    };
    if (!loop || isInnermostLoop(loop) || tile.getRank() != 2 ||
        llvm::any_of(made, isSame) ||
        llvm::any_of(read.getIndices(),
                     [&](Value index) { return origins.contains(index); }))
      return;
    // In the first iteration it would only hold up the first tile.
    ImplicitLocOpBuilder b(read.getLoc(), read);
    auto later = scf::IfOp::create(
        b, arith::CmpIOp::create(b, arith::CmpIPredicate::ne,
                                 loop.getInductionVar(), loop.getLowerBound()));
    b.setInsertionPointToStart(later.thenBlock());
    made.push_back(
        PrefetchOp::create(b, read.getView(), read.getIndices(), tile));
    need(Role::Loads, made.back());
  };
  for (Operation *op : ops) {
    if (!(*this)[Role::Scores].ops.contains(op))
      continue;
    if (auto load = dyn_cast<LoadOp>(op); load && isTile(load))
      prefetch(load, tileType(load));
    if (auto copy = dyn_cast<CopyOp>(op))
      prefetch(copy, copy.getBuffer().getType().getTile());
  }
}

LogicalResult Roles::assign(func::FuncOp kernel) {
  SmallVector<Operation *> ops = collect<Operation *>(kernel);
  for (Operation *op : ops) {
    if (isa<BlockDotOp>(op))
      refuse(op->getLoc(), "every dot must suit the group instruction");
    if (isa<ArriveOp>(op))
      refuse(op->getLoc(), "a kernel cannot arrive at a counter");
    if (isa<LoadOp, CopyOp>(op) && isWrittenIn(kernel, baseOf(op)))
      refuse(op->getLoc(), "a kernel cannot load through a pointer that it "
                           "stores through");
  }
  if (llvm::none_of(ops, isDotLoop))
    refuse(kernel.getLoc(), "a kernel needs an innermost loop with a dot");
  if (refused)
    return failure();

  while (llvm::count_if(ops, [&](Operation *op) { return spread(op); }))
    ;
  for (Operation *op : ops) {
    if (isa<StoreOp>(op))
      need(Role::Sums, op);
    if (isa<BarrierOp>(op))
      need(Role::Scores, op);
    if (isa<AwaitPreviousOp>(op))
      for (Role role : allRoles)
        need(role, op);
  }
  prefetchForScores(ops);
  for (Role role : {Role::Loads, Role::Scores})
    for (Value value : (*this)[role].values)
      if (origins.contains(value) && origins.at(value) > role)
        refuse(kernel.getLoc(), "a loop's loads and scores cannot depend on "
                                "what comes after them");
  for (Operation *op : ops)
    for (Value operand : op->getOperands())
      if (isa<SharedLoadOp, GroupDotOp>(op) &&
          passedBuffers.contains(operand) &&
          (*this)[passedBuffers.at(operand)].ops.contains(op))
        refuse(op->getLoc(),
               "a partition cannot read a tile that it passes to another");
  return failure(refused);
}
