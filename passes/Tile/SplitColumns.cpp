// Cuts tiles into pieces whose widths are powers of two.
//
// A row of 448 fp8 and 64 bf16 values is a concatenation, so it is cut at 448,
// and its first part again at 256 and 384. Cuts spread to every tile that must
// line up with it: Q through the first dot, the accumulator through the second,
// and so the output. Then each op is repeated for the pieces, and slices and
// concatenations are only a choice among them.
//
// Some ops need a tile whole. A reshape stops the cuts there, as it alone can
// join pieces or take them apart.

#include "../Remarks.h"
#include "Language.h"
#include "Pieces.h"

#include "mla/Dialect/GpuOps.h"
#include "mla/Passes/Passes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>
#include <set>

namespace mla {
#define GEN_PASS_DEF_SPLITCOLUMNSPASS
#include "mla/Passes/TilePasses.h.inc"
} // namespace mla

using namespace mlir;
using namespace mla;

static constexpr size_t maxPieces = 128;

/// 0 for what is not a tile of rank 2.
static int64_t columnsOf(Value value) {
  auto tile = dyn_cast<RankedTensorType>(value.getType());
  return tile && tile.getRank() == 2 ? tile.getDimSize(1) : 0;
}

/// The number of columns that share a scale.
static int64_t blockOf(DequantizeOp op) {
  return columnsOf(op) /
         int64_t(scaleColumns(op.getScales().getType(), op.getOrder()).size());
}

namespace {

/// Finds the columns at which each tile's pieces start.
class Cuts {
public:
  LogicalResult find(func::FuncOp kernel);

  /// The first column and the width of each piece.
  SmallVector<std::pair<int64_t, int64_t>> piecesOf(Value tile) const;
  bool isCut(Value tile) const {
    auto found = cuts.find(tile);
    return found != cuts.end() && found->second.size() > 2;
  }

private:
  /// `part` lines up with the columns of `whole` from `first` on.
  struct Link {
    Value whole, part;
    int64_t first;
  };

  void link(Value whole, Value part, int64_t first = 0);
  void linkOp(Operation *op);
  bool spread();
  bool cutAwkwardPiece();

  /// With 0 and the width.
  llvm::MapVector<Value, std::set<int64_t>> cuts;
  SmallVector<Link> links;
  /// Tiles whose pieces must start on multiples of their widths.
  SmallVector<Value> aligned;
};

class Splitter {
public:
  explicit Splitter(const Cuts &cuts) : cuts(cuts) {}
  void run(func::FuncOp kernel);

private:
  using Values = SmallVector<Value>;

  /// A value that is not cut is its own only piece.
  Values piecesOf(Value value) const {
    auto found = pieces.find(value);
    return found == pieces.end() ? Values{value} : found->second;
  }
  Values flatten(ValueRange values) const;
  SmallVector<Type> typesOf(ValueRange values) const;
  /// `made` has the pieces of all of `values`, one after another.
  void define(ValueRange values, ValueRange made);
  Values repeat(Operation *op, Value tile,
                function_ref<void(Operation *, int64_t, int64_t)> adjust);
  Values splitDot(DotOp dot);
  Values splitReduce(ReduceOp reduce);
  Values splitLoop(scf::ForOp loop);
  Values splitBranch(scf::IfOp branch);
  Values splitSlice(SliceOp slice);
  Values splitReshape(ReshapeOp reshape);
  /// The pieces of the results, unless `op` can stay.
  std::optional<Values> split(Operation *op);

  const Cuts &cuts;
  DenseMap<Value, Values> pieces;
};

} // namespace

void Cuts::link(Value whole, Value part, int64_t first) {
  if (!columnsOf(whole) || !columnsOf(part))
    return;
  links.push_back({whole, part, first});
  cuts[part].insert({0, columnsOf(part)});
  cuts[whole].insert({0, first, first + columnsOf(part), columnsOf(whole)});
}

void Cuts::linkOp(Operation *op) {
  for (Value result : op->getResults())
    if (columnsOf(result))
      cuts[result].insert({0, columnsOf(result)});
  TypeSwitch<Operation *>(op)
      .Case([&](SliceOp slice) {
        link(slice.getSource(), slice,
             getConstantIntValue(slice.getFirst()).value_or(0));
      })
      .Case([&](ConcatOp concat) {
        int64_t first = 0;
        for (Value part : concat.getParts())
          link(concat, part, std::exchange(first, first + columnsOf(part)));
      })
      .Case([&](DequantizeOp dequantize) {
        link(dequantize, dequantize.getValues());
        // So that a piece's scales are an aligned run.
        aligned.push_back(dequantize);
        // A piece holds whole blocks, or lies within one.
        if (int64_t block = blockOf(dequantize); !llvm::isPowerOf2_64(block))
          for (int64_t at = block; at < columnsOf(dequantize); at += block)
            cuts[dequantize].insert(at);
      })
      .Case([&](ReshapeOp reshape) {
        for (Value tile : {reshape.getSource(), reshape.getResult()})
          if (columnsOf(tile))
            aligned.push_back(tile);
      })
      .Case([&](DotOp dot) {
        link(dot, dot.getAcc());
        link(dot.getRhs(), dot.getTransposed() ? dot.getLhs() : Value(dot));
      })
      .Case([&](scf::ForOp loop) {
        for (auto [init, argument, result] :
             llvm::zip(loop.getInits(), loop.getRegionIterArgs(),
                       loop.getResults())) {
          link(result, init);
          link(result, argument);
        }
      })
      .Case([&](scf::YieldOp yield) {
        for (auto [value, result] :
             llvm::zip(yield.getOperands(), yield->getParentOp()->getResults()))
          link(result, value);
      })
      .Default([&](Operation *) {
        if (op->hasTrait<OpTrait::Elementwise>())
          for (Value operand : op->getOperands())
            for (Value result : op->getResults())
              link(result, operand);
      });
}

bool Cuts::spread() {
  bool changed = false;
  for (auto [whole, part, first] : links) {
    for (int64_t cut : cuts[part])
      changed |= cuts[whole].insert(first + cut).second;
    for (int64_t cut : cuts[whole])
      if (cut > first && cut < first + columnsOf(part))
        changed |= cuts[part].insert(cut - first).second;
  }
  return changed;
}

bool Cuts::cutAwkwardPiece() {
  auto cutFirst = [&](Value tile, bool mustAlign) {
    for (auto [first, width] : piecesOf(tile)) {
      int64_t most = llvm::bit_floor(uint64_t(width));
      if (mustAlign)
        most = std::gcd(most, first);
      if (most != width)
        return cuts[tile].insert(first + most).second;
    }
    return false;
  };
  return llvm::any_of(aligned,
                      [&](Value tile) { return cutFirst(tile, true); }) ||
         llvm::any_of(cuts.keys(),
                      [&](Value tile) { return cutFirst(tile, false); });
}

LogicalResult Cuts::find(func::FuncOp kernel) {
  kernel.walk([&](Operation *op) { linkOp(op); });
  do {
    for (auto &[tile, columns] : cuts)
      if (columns.size() > maxPieces + 1)
        return emitError(tile.getLoc())
               << "this tile would be cut into more than " << maxPieces
               << " pieces";
  } while (spread() || cutAwkwardPiece());
  return success();
}

SmallVector<std::pair<int64_t, int64_t>> Cuts::piecesOf(Value tile) const {
  const std::set<int64_t> &columns = cuts.find(tile)->second;
  SmallVector<std::pair<int64_t, int64_t>> found;
  for (auto [first, end] : llvm::zip(columns, llvm::drop_begin(columns)))
    found.emplace_back(first, end - first);
  return found;
}

Splitter::Values Splitter::flatten(ValueRange values) const {
  Values all;
  for (Value value : values)
    all.append(piecesOf(value));
  return all;
}

SmallVector<Type> Splitter::typesOf(ValueRange values) const {
  SmallVector<Type> types;
  for (Value value : values) {
    if (!cuts.isCut(value)) {
      types.push_back(value.getType());
      continue;
    }
    auto tile = cast<RankedTensorType>(value.getType());
    for (auto [first, width] : cuts.piecesOf(value))
      types.push_back(tile.clone({tile.getDimSize(0), width}));
  }
  return types;
}

void Splitter::define(ValueRange values, ValueRange made) {
  for (Value value : values) {
    size_t count = typesOf(value).size();
    if (count == 1)
      value.replaceAllUsesWith(made.front());
    else
      pieces[value] = made.take_front(count);
    made = made.drop_front(count);
  }
}

/// Clones `op` for each piece of `tile`, which `adjust` is told of.
Splitter::Values
Splitter::repeat(Operation *op, Value tile,
                 function_ref<void(Operation *, int64_t, int64_t)> adjust) {
  OpBuilder b(op);
  SmallVector<Type> types = typesOf(op->getResults());
  Values made;
  for (auto [nth, piece] : llvm::enumerate(cuts.piecesOf(tile))) {
    Operation *copy = b.clone(*op);
    for (OpOperand &operand : copy->getOpOperands())
      if (pieces.contains(operand.get()))
        operand.set(piecesOf(operand.get())[nth]);
    for (Value result : copy->getResults()) {
      result.setType(types[nth]);
      made.push_back(result);
    }
    adjust(copy, piece.first, piece.second);
  }
  return made;
}

/// Moves a load or a store on by `first` columns, with the alignment that is
/// left there.
template <typename AccessOp>
static void advance(AccessOp op, int64_t first) {
  if (!first)
    return;
  FormulaBuilder b(op);
  OpOperand &column = op.getIndicesMutable()[op.getIndices().size() - 1];
  column.set(b.createOrFold<arith::AddIOp>(column.get(),
                                           b.integer(column.get(), first)));
  auto view = op.getView().template getDefiningOp<ViewOp>();
  int64_t bits = view.getType().getStoredType().getIntOrFloatBitWidth();
  int64_t align = std::gcd<int64_t>(view.getAlign(), first * bits / 8);
  if (align == view.getAlign())
    return;
  b.setInsertionPointAfter(view);
  auto narrower = cast<ViewOp>(b.clone(*view));
  narrower.setAlign(align);
  op.getViewMutable().set(narrower);
}

/// Leaves a piece of a dequantisation the scales of its own blocks.
static void keepScales(DequantizeOp op, int64_t block, int64_t first,
                       int64_t width) {
  auto all = llvm::to_vector(llvm::seq<int32_t>(columnsOf(op.getScales())));
  ArrayRef<int32_t> order = op.getOrder().value_or(all);
  order = order.slice(first / block, std::max<int64_t>(width / block, 1));
  op.setOrder(order == ArrayRef(all) ? std::nullopt : std::optional(order));
}

/// Leaves a piece of a tile of column numbers its own part of the range.
static void keepColumns(BroadcastOp op, int64_t first, int64_t width) {
  if (op.getAxis() != 0)
    return;
  FormulaBuilder b(op);
  Value start = op.getSource().getDefiningOp<RangeOp>().getStart();
  op.getSourceMutable().set(b.make<RangeOp>(
      RankedTensorType::get({width}, start.getType()),
      b.createOrFold<arith::AddIOp>(start, b.integer(start, first))));
}

Splitter::Values Splitter::splitDot(DotOp dot) {
  if (!dot.getTransposed())
    return repeat(dot, dot, [](Operation *, int64_t, int64_t) {});
  OpBuilder b(dot);
  Value sums = dot.getAcc();
  Values left = piecesOf(dot.getLhs()), right = piecesOf(dot.getRhs());
  // The first dot of a chain decides how many warps can share out K.
  auto order = llvm::to_vector(llvm::seq(left.size()));
  llvm::sort(order, [&](size_t i, size_t j) {
    return std::pair(-columnsOf(left[i]), i) <
           std::pair(-columnsOf(left[j]), j);
  });
  for (size_t nth : order) {
    Operation *copy = b.clone(*dot);
    copy->setOperands({left[nth], right[nth], sums});
    sums = copy->getResult(0);
  }
  return {sums};
}

/// Joins two results of a reduction.
static Value combine(FormulaBuilder &b, ReduceKind kind, Value x, Value y) {
  bool isFloat = getElementTypeOrSelf(x).isF32();
  switch (kind) {
  case ReduceKind::Add:
    return isFloat ? b.add(x, y) : b.make<arith::AddIOp>(x, y);
  case ReduceKind::Max:
    return isFloat ? b.make<arith::MaxNumFOp>(x, y)
                   : b.make<arith::MaxSIOp>(x, y);
  case ReduceKind::Min:
    return isFloat ? b.make<arith::MinNumFOp>(x, y)
                   : b.make<arith::MinSIOp>(x, y);
  case ReduceKind::Any:
    return b.make<arith::OrIOp>(x, y);
  }
  llvm_unreachable("there is no other kind");
}

Splitter::Values Splitter::splitReduce(ReduceOp reduce) {
  FormulaBuilder b(reduce);
  Value total;
  for (Value piece : piecesOf(reduce.getSource())) {
    Operation *copy = b.clone(*reduce);
    copy->setOperand(0, piece);
    total = total ? combine(b, reduce.getKind(), total, copy->getResult(0))
                  : copy->getResult(0);
  }
  return {total};
}

Splitter::Values Splitter::splitLoop(scf::ForOp loop) {
  OpBuilder b(loop);
  auto wider = scf::ForOp::create(
      b, loop.getLoc(), loop.getLowerBound(), loop.getUpperBound(),
      loop.getStep(), flatten(loop.getInits()), nullptr, loop.getUnsignedCmp());
  define(loop.getBody()->getArguments(), wider.getBody()->getArguments());
  wider.getBody()->getOperations().splice(wider.getBody()->end(),
                                          loop.getBody()->getOperations());
  return wider.getResults();
}

Splitter::Values Splitter::splitBranch(scf::IfOp branch) {
  OpBuilder b(branch);
  auto wider =
      scf::IfOp::create(b, branch.getLoc(), typesOf(branch.getResults()),
                        branch.getCondition(), false, false);
  wider.getThenRegion().takeBody(branch.getThenRegion());
  wider.getElseRegion().takeBody(branch.getElseRegion());
  return wider.getResults();
}

Splitter::Values Splitter::splitSlice(SliceOp slice) {
  int64_t at = -getConstantIntValue(slice.getFirst()).value_or(0);
  Values taken;
  for (Value piece : piecesOf(slice.getSource())) {
    if (at >= 0 && at < columnsOf(slice))
      taken.push_back(piece);
    at += columnsOf(piece);
  }
  return taken;
}

Splitter::Values Splitter::splitReshape(ReshapeOp reshape) {
  remarkDone(reshape, "columns", "this needs a tile whole that is also cut");
  TileBuilder b(reshape);
  Value whole = b.reshape(joinPieces(b, piecesOf(reshape.getSource())),
                          reshape.getType().getShape());
  if (!cuts.isCut(reshape))
    return {whole};
  return llvm::map_to_vector(cuts.piecesOf(reshape), [&](auto piece) {
    return takePiece(b, whole, piece.first, piece.second);
  });
}

/// The operand or result whose columns `op` needs in one piece, if it is cut.
static Value findIndivisible(Operation *op, const Cuts &cuts) {
  Value whole =
      TypeSwitch<Operation *, Value>(op)
          .Case([](DotOp dot) {
            return dot.getTransposed() ? dot.getResult() : dot.getLhs();
          })
          .Case([](DequantizeOp dequantize) { return dequantize.getScales(); })
          .Case([](ColumnOp column) { return column.getSource(); })
          .Case([](BroadcastOp broadcast) {
            bool isRange = broadcast.getSource().getDefiningOp<RangeOp>();
            return broadcast.getAxis() == 0 && !isRange ? broadcast.getResult()
                                                        : Value();
          })
          .Case([](ReduceOp reduce) {
            return reduce.getAxis() == 0u ? reduce.getSource() : Value();
          })
          .Case([&](TransposeTileOp turn) -> Value {
            return cuts.isCut(turn) ? turn.getResult() : turn.getSource();
          })
          .Default(Value());
  return whole && cuts.isCut(whole) ? whole : nullptr;
}

std::optional<Splitter::Values> Splitter::split(Operation *op) {
  auto isCut = [&](Value value) { return cuts.isCut(value); };
  if (auto slice = dyn_cast<SliceOp>(op))
    return splitSlice(slice);
  if (isa<ConcatOp>(op))
    return flatten(op->getOperands());
  if (auto dequantize = dyn_cast<DequantizeOp>(op))
    return repeat(op, dequantize, [&](Operation *copy, auto... piece) {
      keepScales(cast<DequantizeOp>(copy), blockOf(dequantize), piece...);
    });
  if (llvm::none_of(op->getOperands(), isCut) &&
      llvm::none_of(op->getResults(), isCut))
    return std::nullopt;
  if (isa<scf::YieldOp>(op)) {
    op->setOperands(flatten(op->getOperands()));
    return std::nullopt;
  }
  return TypeSwitch<Operation *, Values>(op)
      .Case([&](scf::ForOp loop) { return splitLoop(loop); })
      .Case([&](scf::IfOp branch) { return splitBranch(branch); })
      .Case([&](DotOp dot) { return splitDot(dot); })
      .Case([&](ReshapeOp reshape) { return splitReshape(reshape); })
      .Case([&](ReduceOp reduce) { return splitReduce(reduce); })
      .Case([&](BroadcastOp broadcast) {
        return repeat(op, broadcast, [](Operation *copy, auto... piece) {
          keepColumns(cast<BroadcastOp>(copy), piece...);
        });
      })
      .Case<LoadOp, StoreOp>([&](auto access) {
        Value tile = isa<LoadOp>(op) ? op->getResult(0) : op->getOperand(0);
        return repeat(op, tile, [](Operation *copy, int64_t first, int64_t) {
          advance(cast<decltype(access)>(copy), first);
        });
      })
      .Default([&](Operation *) {
        return repeat(op, op->getResult(0),
                      [](Operation *, int64_t, int64_t) {});
      });
}

void Splitter::run(func::FuncOp kernel) {
  SmallVector<Operation *> ops, replaced;
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops)
    if (std::optional<Values> made = split(op)) {
      define(op->getResults(), *made);
      replaced.push_back(op);
    }
  for (Operation *op : replaced)
    op->dropAllReferences();
  for (Operation *op : replaced)
    op->erase();
}

/// Keeps cuts from reaching `op` through `tile`, its operand or its result.
static void insulate(Operation *op, Value tile) {
  FormulaBuilder b(op);
  auto dot = dyn_cast<DotOp>(op);
  bool isResult = tile.getDefiningOp() == op;
  for (OpOperand &use : op->getOpOperands())
    if (use.get() == tile || (dot && isResult && use == dot.getAccMutable()))
      use.set(b.make<ReshapeOp>(tile.getType(), use.get()));
  if (!isResult)
    return;
  b.setInsertionPointAfter(op);
  Value free = b.make<ReshapeOp>(tile.getType(), tile);
  tile.replaceAllUsesExcept(free, free.getDefiningOp());
}

/// The cuts, once no op that needs a tile whole is left with one that is cut.
static FailureOr<Cuts> findCuts(func::FuncOp kernel) {
  while (true) {
    Cuts cuts;
    if (failed(cuts.find(kernel)))
      return failure();
    SmallVector<std::pair<Operation *, Value>> needs;
    kernel.walk([&](Operation *op) {
      if (Value tile = findIndivisible(op, cuts))
        needs.emplace_back(op, tile);
    });
    if (needs.empty())
      return cuts;
    for (auto [op, tile] : needs) {
      if (!llvm::isPowerOf2_64(columnsOf(tile)))
        return emitError(op->getLoc())
               << "this '" << op->getName() << "' needs " << tile.getType()
               << " in one piece, so with a power of two of columns";
      insulate(op, tile);
    }
  }
}

/// Tiles that only share a splat or a broadcast need not be cut alike.
static void separateUses(func::FuncOp kernel) {
  kernel.walk([](Operation *op) {
    if (!isa<SplatOp, BroadcastOp>(op) || !columnsOf(op->getResult(0)))
      return;
    OpBuilder b(op);
    for (OpOperand &use : llvm::make_early_inc_range(op->getUses()))
      if (!op->hasOneUse())
        use.set(b.clone(*op)->getResult(0));
  });
}

namespace {

struct SplitColumns : mla::impl::SplitColumnsPassBase<SplitColumns> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> kernel = findSpecialized(getOperation());
    if (failed(kernel) || failed(checkDecomposed(*kernel)))
      return signalPassFailure();
    separateUses(*kernel);
    FailureOr<Cuts> cuts = findCuts(*kernel);
    if (failed(cuts))
      return signalPassFailure();
    Splitter(*cuts).run(*kernel);
    if (failed(checkFolded(*kernel)))
      signalPassFailure();
  }
};

} // namespace
