// Gives every tile a layout.
//
// Three steps. Tiles that elementwise ops and control flow connect form a
// group. Each group takes the first layout that is proposed for any of its
// tiles, and dots propose first. Then every op is given the operands that it
// needs.
//
// Splats, ranges, broadcasts and arithmetic on those alone are in no group:
// they cost next to nothing, so they are made anew in whatever layout is asked
// for.

#include "DotOperands.h"
#include "GroupLayouts.h"

#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_ASSIGNLAYOUTSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// Twice the most registers that any chip gives a lane. The time that a back
/// end takes to spill the rest grows faster than the square of their number.
static constexpr unsigned maxElementsPerLane = 1024;
/// Ops are unrolled over a lane's elements, so this bounds the code's length.
static constexpr uint64_t maxUnrolledOps = 1 << 18;
/// The most elements of a tile of rank 1 that every warp holds by default.
static constexpr unsigned longestInWarp = 1024;
/// The 16-bit elements in a lane's widest access to memory.
static constexpr unsigned halvesInVector = 8;

namespace {
class LayoutAssigner {
public:
  explicit LayoutAssigner(const GpuConfig &config) : config(config) {}
  LogicalResult run(Operation *program);

private:
  void group(Operation *op);
  void join(Value first, Value second);
  bool comesFromEarlierLoop(Value value, scf::ForOp loop) const;
  void proposeLayouts(Operation *program);
  void propose(Value tile, const Layout &layout);
  Layout chosen(Value tile);
  Layout defaultLayout(Value tile) const;
  Layout storeInPartition(StoreOp store);
  Layout storeLayout(StoreOp store);
  Layout reducedLayout(ReduceOp reduce, bool mayShare);
  void rewrite(Operation *op);
  void require(OpOperand &use, const Layout &layout);
  void requireIndices(MutableOperandRange indices, Type tile,
                      const Layout &layout);
  /// The cheap tiles that one use has had made again, by original and type.
  using Remade = DenseMap<std::pair<Value, Type>, Value>;
  Value inLayout(Value tile, const Layout &layout, OpBuilder &b,
                 Remade &remade);
  void produce(Value result, const Layout &layout);

  const GpuConfig &config;
  DenseSet<Value> cheap;
  llvm::EquivalenceClasses<Value> groups;
  DenseMap<Value, Layout> groupLayouts;
  DenseMap<Operation *, DotLayouts> dotLayouts;
};
} // namespace

static bool isElementwise(Operation *op) {
  return op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1 &&
         isTile(op->getResult(0));
}

/// Whether the op only gives each element another index.
static bool renumbers(Operation *op) {
  return isa<ReshapeOp, TransposeTileOp>(op);
}

/// The layout on the other side of such an op, if `tile` has `layout`.
static Layout renumbered(Operation *op, Value tile, const Layout &layout) {
  if (isa<ReshapeOp>(op))
    return layout;
  TileShape shape = shapeOf(tile.getType());
  return layout.project([&](uint32_t index) { return shape.transpose(index); });
}

/// Half bytes can only be loaded in pairs, so they keep a layout of their own.
static bool extendsHalfBytes(Operation *op) {
  return isa<arith::ExtFOp>(op) && storageBits(op->getOperand(0).getType()) < 8;
}

static bool truncatesToHalfBytes(Operation *op) {
  return isa<arith::TruncFOp>(op) &&
         storageBits(op->getResult(0).getType()) < 8;
}

/// The layout of a column's source, if the column is held in `layout`.
static Layout withAllColumns(ColumnOp op, const Layout &layout) {
  uint32_t columns = columnsOf(op.getSource());
  Layout source =
      layout.project([&](uint32_t index) { return index * columns; });
  source.registers.append(splitBits(columns - 1));
  return source;
}

/// Gives each row an equal share of neighbouring threads, and an element to
/// each. The tile must have fewer elements than the block has threads.
static Layout rowsOverThreads(unsigned rows, unsigned columns,
                              BlockShape block) {
  Bases order = splitBits(columns - 1);
  order.resize(llvm::Log2_32(block.threads() / rows), 0);
  order.append(splitBits((rows - 1) * columns));
  return dealBits(order, 0, block);
}

/// Gives the lanes or warps that would repeat data a share of the registers.
static Layout spreadOver(Bases Layout::*threads, Layout layout) {
  for (uint32_t &thread : layout.*threads)
    if (!thread && !layout.registers.empty())
      thread = layout.registers.pop_back_val();
  return layout;
}

void LayoutAssigner::join(Value first, Value second) {
  if (isTile(first) && isTile(second) && !cheap.contains(first) &&
      !cheap.contains(second))
    groups.unionSets(first, second);
}

bool LayoutAssigner::comesFromEarlierLoop(Value value, scf::ForOp loop) const {
  for (scf::ForOp earlier : loop->getBlock()->getOps<scf::ForOp>())
    if (earlier->isBeforeInBlock(loop) &&
        llvm::any_of(earlier.getResults(), [&](Value result) {
          return groups.isEquivalent(result, value);
        }))
      return true;
  return false;
}

/// Whether a branch gives a row only to send it to another partition.
static bool isPassedRow(Value result) {
  auto store = result.hasOneUse()
                   ? dyn_cast<SharedStoreOp>(*result.user_begin())
                   : nullptr;
  return store && isa<scf::IfOp>(result.getDefiningOp()) &&
         tileType(result).getRank() == 1 && isInChannel(store.getBuffer());
}

void LayoutAssigner::group(Operation *op) {
  auto isFree = [&](Value value) {
    return !isTile(value) || cheap.contains(value);
  };
  if (isa<SplatOp, RangeOp, BroadcastOp>(op) ||
      ((isElementwise(op) || renumbers(op)) &&
       llvm::all_of(op->getOperands(), isFree))) {
    cheap.insert(op->getResult(0));
  } else if (isElementwise(op)) {
    for (Value operand : op->getOperands())
      if (!extendsHalfBytes(op) && !truncatesToHalfBytes(op))
        join(operand, op->getResult(0));
  } else if (auto widen = dyn_cast<WidenOp>(op)) {
    join(widen.getValues(), widen.getResult());
  } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
    for (auto [init, argument, next, result] :
         llvm::zip(loop.getInits(), loop.getRegionIterArgs(),
                   loop.getYieldedValues(), loop.getResults())) {
      // Each loop's dots may want a layout of their own, and a conversion
      // between two loops is cheaper than one in every iteration.
      if (!comesFromEarlierLoop(init, loop))
        join(init, argument);
      join(next, argument);
      join(result, argument);
    }
  } else if (isa<scf::YieldOp>(op)) {
    for (auto [value, result] :
         llvm::zip(op->getOperands(), op->getParentOp()->getResults()))
      if (!isPassedRow(result))
        join(value, result);
  }
}

void LayoutAssigner::propose(Value tile, const Layout &layout) {
  if (!cheap.contains(tile))
    groupLayouts.try_emplace(groups.getOrInsertLeaderValue(tile), layout);
}

Layout LayoutAssigner::defaultLayout(Value tile) const {
  TileShape shape = shapeOf(tile.getType());
  auto load = tile.getDefiningOp<LoadOp>();
  bool staged = llvm::all_of(tile.getUsers(), llvm::IsaPred<SharedStoreOp>);
  // A few bytes of each row go to the lanes that have the rest of that row, and
  // so have its address.
  if (staged && load && storageBits(tile.getType()) >= 8 &&
      shape.elements() < config.block.threads())
    return rowsOverThreads(shape.size(0), shape.elements() / shape.size(0),
                           config.block);
  if (shape.rank() == 1 && storageBits(tile.getType()) >= 8 &&
      shape.elements() <= longestInWarp &&
      (!load || llvm::any_of(load.getIndices(), isTile))) {
    // Each warp has all of it, so any other layout is a shuffle away.
    Layout layout = dealBits(splitBits(shape.elements() - 1), 0,
                             {config.block.laneBits, 0});
    layout.warps.resize(config.block.warpBits, 0);
    return layout;
  }
  // Strips give a partition's threads few rows each. In half a strip, shorter
  // accesses give them the same rows, so that pieces reduce within a warp.
  unsigned bits = storageBits(tile.getType()),
           strip = config.stripColumns(tile.getType());
  if (config.warpSpecialize && load && !staged && 2 * shape.columns() == strip)
    bits *= 2;
  return coalescedLayout(
      shape, bits, staged || config.warpSpecialize ? strip : shape.columns(),
      config.block);
}

/// The layout of the tile's group, which gets the default if it has none yet.
Layout LayoutAssigner::chosen(Value tile) {
  if (cheap.contains(tile))
    return defaultLayout(tile);
  return groupLayouts
      .try_emplace(groups.getOrInsertLeaderValue(tile), defaultLayout(tile))
      .first->second;
}

/// In a partition, a thread may hold many rows, and could not also gather every
/// warp's result for each. So lanes share them out, if `mayShare`.
Layout LayoutAssigner::reducedLayout(ReduceOp reduce, bool mayShare) {
  Layout source = chosen(reduce.getSource()),
         layout = source.dropAxis(shapeOf(reduce.getSource().getType()),
                                  reduce.getAxis().value_or(0));
  return mayShare && config.warpSpecialize && crossesWarps(reduce, source)
             ? spreadOver(&Layout::lanes, layout)
             : layout;
}

void LayoutAssigner::proposeLayouts(Operation *program) {
  program->walk([&](GroupDotOp dot) {
    const DotLayouts &layouts = dotLayouts[dot];
    propose(dot, layouts.result);
    if (dot.getScales())
      propose(dot.getScales(), scalesLayout(dot, layouts));
    if (dot.isSwapped())
      propose(dot.getRhs(), layouts.rhs);
    else if (isTile(dot.getLhs()))
      propose(dot.getLhs(), layouts.lhs);
  });
  SmallVector<BlockDotOp> dots = collect<BlockDotOp>(program);
  auto proposeResult = [&](BlockDotOp dot) {
    const Layout &layout = dotLayouts[dot].result;
    propose(dot, layout);
    TileShape shape = shapeOf(dot.getType());
    for (Operation *user : dot->getUsers())
      if (shape.rank() == 3 && isa<ReduceOp>(user))
        propose(user->getResult(0),
                spreadOver(&Layout::warps, layout.dropAxis(shape, 0)));
  };
  // Sums that warps share come back in any layout, so they give way to others.
  for (int64_t rank : {2, 3})
    for (BlockDotOp dot : dots)
      if (dot.getType().getRank() == rank &&
          (!config.replicate ||
           llvm::any_of(dot->getUsers(), llvm::IsaPred<scf::YieldOp>)))
        proposeResult(dot);
  for (BlockDotOp dot : dots) {
    const DotLayouts &layouts = dotLayouts[dot];
    propose(dot.getRhs(), layouts.rhs);
    propose(dot.getLhs(), layouts.lhs);
    if (dot.getScales())
      propose(dot.getScales(), scalesLayout(dot, layouts));
    for (OpOperand &powers : dot.getPowersMutable())
      propose(powers.get(), powersLayout(powers, layouts));
  }
  llvm::for_each(dots, proposeResult);

  program->walk([&](WidenOp widen) {
    Value scales = widen.getScales();
    if (scales && scales.getDefiningOp<SharedLoadOp>())
      propose(scales, scalesLayout(widen, chosen(widen.getValues())));
  });
  program->walk([&](SharedStoreOp store) {
    TileShape shape = shapeOf(store.getValue().getType());
    if (Bases rows = rowsReadTogether(store.getBuffer());
        !rows.empty() &&
        shape.elements() >= halvesInVector * config.block.threads())
      propose(store.getValue(), transposingLayout(shape, rows, config.block));
  });
  program->walk([&](LoadOp load) {
    if (isTile(load) && tileType(load).getRank() == 2)
      propose(load, defaultLayout(load));
  });
  // What is read only to be broadcast goes straight to the lanes that want it.
  // By default every warp would read all of it, and then shuffle.
  program->walk([&](BroadcastOp broadcast) {
    Value source = broadcast.getSource();
    auto extend = source.getDefiningOp<arith::ExtFOp>();
    Operation *read = (extend ? extend.getIn() : source).getDefiningOp();
    auto load = dyn_cast_if_present<LoadOp>(read);
    bool gathersRows = load && broadcast.getAxis() == 1 &&
                       llvm::any_of(load.getIndices(), [&](Value index) {
                         return cheap.contains(index);
                       });
    if (!(gathersRows && load->hasOneUse()) &&
        !(isa_and_present<SharedLoadOp, ColumnOp>(read) && read->hasOneUse()))
      return;
    Operation *user = broadcast;
    while (cheap.contains(user->getResult(0)) && !user->use_empty() &&
           isElementwise(*user->user_begin()))
      user = *user->user_begin();
    if (!cheap.contains(user->getResult(0)))
      propose(source,
              chosen(user->getResult(0))
                  .dropAxis(shapeOf(broadcast.getType()), broadcast.getAxis()));
  });
  program->walk([&](ColumnOp column) {
    propose(column.getSource(), withAllColumns(column, chosen(column)));
  });
  program->walk([&](Operation *op) {
    if (renumbers(op))
      propose(op->getResult(0),
              renumbered(op, op->getOperand(0), chosen(op->getOperand(0))));
    auto reduce = dyn_cast<ReduceOp>(op);
    if (!reduce || !isTile(reduce))
      return;
    // A loop's rows stay where its tiles need them.
    auto loop = reduce->getParentOfType<scf::ForOp>();
    propose(reduce, reducedLayout(reduce, !loop || !isInnermostLoop(loop)));
  });
  program->walk([&](scf::IfOp branch) {
    for (OpResult row :
         llvm::make_filter_range(branch.getResults(), isPassedRow))
      propose(row,
              spreadOver(&Layout::lanes, chosen(branch.thenYield().getOperand(
                                             row.getResultNumber()))));
  });
}

/// Channels take the shared memory that a rearrangement would go through. So a
/// partition's lanes trade words until each has 16 bytes, side by side.
Layout LayoutAssigner::storeInPartition(StoreOp store) {
  Value value = store.getValue();
  TileShape shape = shapeOf(value.getType());
  Layout own = chosen(value);
  if (storageBits(value.getType()) != 16 || own.registers.empty())
    return own;
  // A swapped dot leaves pairs of rows.
  if (own.registers.front() >= shape.columns()) {
    own = transposePairs(own);
    require(store.getValueMutable(), own);
    llvm::sort(own.registers);
    require(store.getValueMutable(), own);
  }
  return gatherInLanes(own, shape, halvesInVector);
}

/// A large tile is rearranged unless its lanes already store 16 bytes each,
/// side by side.
Layout LayoutAssigner::storeLayout(StoreOp store) {
  Value value = store.getValue();
  TileShape shape = shapeOf(value.getType());
  Layout own = chosen(value);
  if (shape.rank() == 1 || storageBits(value.getType()) < 8)
    return own;
  if (config.warpSpecialize)
    return storeInPartition(store);
  // It would go through shared memory, where it does not fit.
  unsigned bits = storageBits(value.getType());
  if (uint64_t{shape.elements()} * bits / 8 > config.target->sharedBytes)
    return own;
  Layout wide = coalescedLayout(
      shape, bits, config.stripColumns(value.getType()), config.block);
  // The L2 cache is slow to take part of a 32-byte sector.
  uint32_t together =
      (std::min(contiguousElements(own, shape), 128 / bits) - 1) |
      reachOf(own.lanes);
  bool fillsSectors =
      !(~together & (std::min(256 / bits, shape.columns()) - 1));
  bool isWide =
      contiguousElements(own, shape) >= contiguousElements(wide, shape);
  return own.numRegisters() <= 4 || (isWide && fillsSectors) ? own : wide;
}

Value LayoutAssigner::inLayout(Value tile, const Layout &layout, OpBuilder &b,
                               Remade &remade) {
  Type type = withLayout(tile.getType(), layout);
  if (!cheap.contains(tile))
    return tile.getType() == type
               ? tile
               : ConvertLayoutOp::create(b, tile.getLoc(), type, tile);
  if (Value known = remade.lookup({tile, type}))
    return known;
  Operation *original = tile.getDefiningOp();
  auto broadcast = dyn_cast<BroadcastOp>(original);
  Layout wanted =
      broadcast ? layout.dropAxis(shapeOf(type), broadcast.getAxis()) : layout;
  if (renumbers(original))
    wanted = renumbered(original, tile, layout);
  IRMapping operands;
  for (Value operand : original->getOperands())
    if (isTile(operand) && !operands.contains(operand))
      operands.map(operand, inLayout(operand, wanted, b, remade));
  Value copy = b.clone(*original, operands)->getResult(0);
  copy.setType(type);
  return remade[{tile, type}] = copy;
}

void LayoutAssigner::require(OpOperand &use, const Layout &layout) {
  OpBuilder b(use.getOwner());
  Remade remade;
  if (isTile(use.get()))
    use.set(inLayout(use.get(), layout, b, remade));
}

void LayoutAssigner::requireIndices(MutableOperandRange indices, Type tile,
                                    const Layout &layout) {
  TileShape shape = shapeOf(tile);
  for (OpOperand &index : indices)
    require(index, shape.rank() == 2 ? layout.dropAxis(shape, 1) : layout);
}

/// Has the op make `result` in `layout`, and converts it to its group's.
void LayoutAssigner::produce(Value result, const Layout &layout) {
  Type wanted = withLayout(result.getType(), chosen(result));
  result.setType(withLayout(result.getType(), layout));
  if (result.getType() == wanted)
    return;
  OpBuilder b(result.getContext());
  b.setInsertionPointAfterValue(result);
  auto convert = ConvertLayoutOp::create(b, result.getLoc(), wanted, result);
  result.replaceAllUsesExcept(convert, convert);
  groups.unionSets(result, convert);
}

void LayoutAssigner::rewrite(Operation *op) {
  if (op->getNumResults() == 1 && cheap.contains(op->getResult(0)))
    return;
  auto adopt = [&](Value value) {
    if (isTile(value))
      value.setType(withLayout(value.getType(), chosen(value)));
  };
  auto requireLike = [&](MutableArrayRef<OpOperand> uses, ValueRange models) {
    for (auto [use, model] : llvm::zip(uses, models))
      if (isTile(model))
        require(use, layoutOf(model.getType()));
  };
  llvm::for_each(op->getResults(), adopt);

  if (auto dot = dyn_cast<BlockDotOp>(op)) {
    const DotLayouts &layouts = dotLayouts[dot];
    require(dot.getLhsMutable(), layouts.lhs);
    require(dot.getRhsMutable(), layouts.rhs);
    require(dot.getAccMutable(), layouts.result);
    for (OpOperand &factors : dot.getFactorsMutable())
      require(factors, dot.getScales() ? scalesLayout(dot, layouts)
                                       : powersLayout(factors, layouts));
    produce(dot, layouts.result);
  } else if (auto dot = dyn_cast<GroupDotOp>(op)) {
    const DotLayouts &layouts = dotLayouts[dot];
    require(dot.getAccMutable(), layouts.result);
    require(dot.getLhsMutable(), layouts.lhs);
    require(dot.getRhsMutable(), layouts.rhs);
    for (OpOperand &scales : dot.getScalesMutable())
      require(scales, scalesLayout(dot, layouts));
    produce(dot, layouts.result);
  } else if (auto column = dyn_cast<ColumnOp>(op)) {
    require(column.getSourceMutable(), withAllColumns(column, chosen(column)));
  } else if (auto vote = dyn_cast<AnyInRowsOp>(op)) {
    require(vote.getFlagsMutable(), chosen(vote.getFlags()));
  } else if (auto any = dyn_cast<AnyElementOp>(op)) {
    require(any.getSourceMutable(), chosen(any.getSource()));
  } else if (auto widen = dyn_cast<WidenOp>(op)) {
    Layout layout = chosen(widen);
    require(widen.getValuesMutable(), layout);
    for (OpOperand &scales : widen.getScalesMutable())
      require(scales, scalesLayout(widen, layout));
  } else if (auto reduce = dyn_cast<ReduceOp>(op)) {
    Layout layout = chosen(reduce.getSource());
    require(reduce.getSourceMutable(), layout);
    // What goes through shared memory anyway can come back in any layout.
    if (isTile(reduce) &&
        (config.warpSpecialize || !crossesWarps(reduce, layout)))
      produce(reduce, reducedLayout(reduce, /*mayShare=*/true));
  } else if (auto load = dyn_cast<LoadOp>(op); load && isTile(load)) {
    requireIndices(load.getIndicesMutable(), load.getType(), chosen(load));
  } else if (auto store = dyn_cast<StoreOp>(op);
             store && isTile(store.getValue())) {
    Layout layout = storeLayout(store);
    requireIndices(store.getIndicesMutable(), store.getValue().getType(),
                   layout);
    require(store.getValueMutable(), layout);
    // Packing all of a partition's sums frees the registers that addresses
    // need.
    if (config.warpSpecialize && storageBits(store.getValue().getType()) == 16)
      hoistAbove(store.getValue().getDefiningOp(),
                 *store->getBlock()->getOps<StoreOp>().begin());
  } else if (auto copy = dyn_cast<CopyOp>(op)) {
    Type tile = copy.getBuffer().getType().getTile();
    Bases order = stripOrder(shapeOf(tile), config.stripColumns(tile));
    requireIndices(copy.getIndicesMutable(), tile,
                   config.copyLayout(tile, copy.getBytes(), order));
  } else if (auto prefetch = dyn_cast<PrefetchOp>(op)) {
    requireIndices(prefetch.getIndicesMutable(), prefetch.getTile(),
                   config.prefetchLayout(prefetch.getTile()));
  } else if (auto store = dyn_cast<SharedStoreOp>(op)) {
    require(store.getValueMutable(), chosen(store.getValue()));
  } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
    llvm::for_each(loop.getRegionIterArgs(), adopt);
    requireLike(loop.getInitsMutable(), loop.getResults());
  } else if (isa<scf::YieldOp>(op)) {
    requireLike(op->getOpOperands(), op->getParentOp()->getResults());
  } else if (renumbers(op)) {
    Value source = op->getOperand(0);
    produce(op->getResult(0),
            renumbered(op, source, layoutOf(source.getType())));
  } else if (extendsHalfBytes(op)) {
    produce(op->getResult(0), chosen(op->getOperand(0)));
  } else if (isElementwise(op)) {
    for (OpOperand &operand : op->getOpOperands())
      require(operand, chosen(op->getResult(0)));
  }
}

static LogicalResult checkSize(Operation *program) {
  uint64_t unrolled = 0;
  for (Operation *op : collect<Operation *>(program))
    for (Value tile : llvm::make_filter_range(op->getResults(), isTile)) {
      unsigned held = layoutOf(tile.getType()).numRegisters();
      if (held > maxElementsPerLane)
        return emitError(op->getLoc())
               << "impossible schedule: each lane would hold " << held
               << " elements of this tile, and the limit is "
               << maxElementsPerLane << "; use more warps or smaller tiles";
      if (!isa<SplatOp, BroadcastOp>(op))
        unrolled += held;
    }
  if (unrolled <= maxUnrolledOps)
    return success();
  return emitError(program->getLoc())
         << "impossible schedule: a lane's code would have " << unrolled
         << " ops, and the limit is " << maxUnrolledOps
         << "; use more warps, smaller tiles or loops";
}

LogicalResult LayoutAssigner::run(Operation *program) {
  for (Operation *op : collect<Operation *>(program)) {
    if (isa<DotOp, DequantizeOp, OnlineSoftmaxOp, SplitReduceOp>(op))
      return op->emitOpError("has no layout of its own; run mla-decompose and "
                             "mla-select-instructions first");
    group(op);
  }
  dotLayouts = deriveGroupLayouts(program, config);
  for (BlockDotOp dot : collect<BlockDotOp>(program)) {
    FailureOr<BlockDotLayouts> layouts = deriveLayouts(dot, dotLayouts, config);
    if (failed(layouts))
      return failure();
    if (layouts->widenedIn)
      propose(dot.getRhs(), *layouts->widenedIn);
    dotLayouts[dot] = layouts->operands;
  }
  proposeLayouts(program);

  SmallVector<Operation *> ops;
  program->walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops)
    rewrite(op);
  eraseDeadOps(program);
  return checkSize(program);
}

namespace {
struct AssignLayouts
    : KernelPass<mla::impl::AssignLayoutsPassBase<AssignLayouts>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    return success(llvm::all_of(programsOf(kernel), [&](Operation *program) {
      return succeeded(LayoutAssigner(config.at(program)).run(program));
    }));
  }
};
} // namespace
