#include "Aliasing.h"

#include "../Support.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mla;

namespace {
/// The bits of each row that a store may write.
struct Span {
  ViewOp view;
  int64_t first, end;
};
} // namespace

static std::optional<Span> spanOf(Operation *op) {
  auto store = dyn_cast<StoreOp>(op);
  if (!store)
    return std::nullopt;
  auto view = store.getView().getDefiningOp<ViewOp>();
  std::optional<int64_t> column =
      getConstantIntValue(store.getIndices().back());
  if (!view || !column)
    return std::nullopt;
  int64_t columns = 1;
  if (runsAlongView(store.getValue().getType(), store.getIndices()))
    columns = tileType(store.getValue()).getShape().back();
  int64_t bits = view.getType().getStoredType().getIntOrFloatBitWidth();
  return Span{view, *column * bits, (*column + columns) * bits};
}

bool mla::storeToOtherColumns(Operation *first, Operation *second) {
  std::optional<Span> x = spanOf(first), y = spanOf(second);
  // The rows of the wider view hold those of the other, and do not overlap.
  return x && y && x->view.getBase() == y->view.getBase() &&
         llvm::equal(x->view.getStrides(), y->view.getStrides()) &&
         llvm::equal(x->view.getSizes().drop_back(),
                     y->view.getSizes().drop_back()) &&
         (x->end <= y->first || y->end <= x->first);
}
