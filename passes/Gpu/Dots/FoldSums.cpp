// Carries one number for each thread and row of a tile that is only added up.

#include "../Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_FOLDSUMSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

namespace {
/// The tiles that lead to a sum along rows, and are linear in its terms.
class LinearTiles {
public:
  void follow(OpOperand &use);
  /// Whether nothing else sees them.
  bool areUnseen() const;
  void fold();

private:
  SetVector<Value> tiles;
  SetVector<OpOperand *> uses;
  /// Products with a factor for each row.
  SmallVector<arith::MulFOp> products;
};
} // namespace

void LinearTiles::follow(OpOperand &use) {
  uses.insert(&use);
  Value tile = use.get();
  if (auto argument = dyn_cast<BlockArgument>(tile))
    tile = cast<scf::ForOp>(argument.getOwner()->getParentOp())
               .getTiedLoopResult(argument);
  auto product = tile.getDefiningOp<arith::MulFOp>();
  auto factors =
      product ? product.getRhs().getDefiningOp<BroadcastOp>() : nullptr;
  Operation *op = tile.getDefiningOp();
  bool isLinear = isa<scf::ForOp, scf::IfOp, arith::AddFOp>(op) ||
                  (factors && factors.getAxis() == 1);
  if (!isLinear || !tiles.insert(tile))
    return;
  unsigned nth = cast<OpResult>(tile).getResultNumber();
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    tiles.insert(loop.getRegionIterArg(nth));
    follow(loop.getInitsMutable()[nth]);
  }
  for (Region &region : op->getRegions())
    follow(region.front().getTerminator()->getOpOperand(nth));
  if (product)
    products.push_back(product);
  if (!op->getNumRegions())
    for (OpOperand &operand : op->getOpOperands().drop_back(bool(product)))
      follow(operand);
}

bool LinearTiles::areUnseen() const {
  return !tiles.empty() && llvm::all_of(tiles, [&](Value tile) {
    return llvm::all_of(tile.getUses(),
                        [&](OpOperand &use) { return uses.contains(&use); });
  });
}

void LinearTiles::fold() {
  Type type = FoldColumnsOp::foldedType(tiles.front().getType());
  for (OpOperand *use : uses)
    if (Value term = use->get(); !tiles.contains(term)) {
      OpBuilder b(use->getOwner());
      use->set(
          FoldColumnsOp::create(b, term.getLoc(), type, ReduceKind::Add, term));
    }
  for (arith::MulFOp product : products) {
    Value factors = OpBuilder(product)
                        .clone(*product.getRhs().getDefiningOp())
                        ->getResult(0);
    factors.setType(type);
    product.getRhsMutable().set(factors);
  }
  for (Value tile : tiles)
    tile.setType(type);
}

/// The pieces of a wide tile have their rows' largest found one by one. Those
/// that the threads hold alike can share one exchange.
static void mergeMaxima(arith::MaxNumFOp op) {
  auto first = op.getLhs().getDefiningOp<ReduceOp>(),
       second = op.getRhs().getDefiningOp<ReduceOp>();
  auto foldedType = [](ReduceOp reduce) -> Type {
    return reduce && reduce->hasOneUse() && reduce.getAxis() == 1u &&
                   reduce.getKind() == ReduceKind::Max &&
                   reduce.getSource().getType().getRank() == 2
               ? FoldColumnsOp::foldedType(reduce.getSource().getType())
               : Type();
  };
  Type type = foldedType(first);
  if (!type || type != foldedType(second))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto fold = [&](ReduceOp reduce) -> Value {
    return FoldColumnsOp::create(b, type, ReduceKind::Max, reduce.getSource());
  };
  Value left = fold(first),
        both = arith::MaxNumFOp::create(b, left, fold(second));
  IRRewriter(op).replaceOpWithNewOp<ReduceOp>(op, op.getType(), ReduceKind::Max,
                                              both, first.getAxisAttr());
}

namespace {
struct FoldSums : KernelPass<mla::impl::FoldSumsPassBase<FoldSums>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (failed(requireLayouts(kernel, config)))
      return failure();
    for (PartitionOp partition : kernel.getOps<PartitionOp>()) {
      llvm::for_each(collect<arith::MaxNumFOp>(partition), mergeMaxima);
      for (ReduceOp reduce : collect<ReduceOp>(partition)) {
        if (reduce.getKind() != ReduceKind::Add || reduce.getAxis() != 1u ||
            reduce.getSource().getType().getRank() != 2 ||
            !getElementTypeOrSelf(reduce).isF32())
          continue;
        LinearTiles linear;
        linear.follow(reduce.getSourceMutable());
        if (linear.areUnseen())
          linear.fold();
      }
    }
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace
