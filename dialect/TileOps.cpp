// Verifiers of the tile ops. They hold at every stage: while sizes are still
// parameters' names, once they are numbers, and once tiles have layouts.

#include "mla/Dialect/TileOps.h"

#include "mla/Dialect/GpuOps.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mla;

/// Read as an attribute, a name would take the op's type for its own.
static ParseResult parseStoredType(OpAsmParser &parser, Attribute &stored) {
  std::string name;
  if (succeeded(parser.parseOptionalString(&name))) {
    stored = parser.getBuilder().getStringAttr(name);
    return success();
  }
  return parser.parseAttribute(stored);
}

static void printStoredType(OpAsmPrinter &printer, Operation *,
                            Attribute stored) {
  printer << stored;
}

#define GET_OP_CLASSES
#include "mla/Dialect/TileOps.cpp.inc"

void MlaDialect::registerTileOps() {
  addOperations<
#define GET_OP_LIST
#include "mla/Dialect/TileOps.cpp.inc"
      >();
}

namespace {

/// One axis of an operand or result, with the words to report it in.
struct Axis {
  StringRef owner;
  Value tile;
  unsigned index;

  /// A number, or a parameter's name in quotes.
  std::string size() const {
    auto type = cast<RankedTensorType>(tile.getType());
    if (!type.isDynamicDim(index))
      return std::to_string(type.getDimSize(index));
    auto names = dyn_cast_or_null<ArrayAttr>(type.getEncoding());
    unsigned nth = type.getDynamicDimIndex(index);
    if (names && nth < names.size())
      if (auto name = dyn_cast<StringAttr>(names[nth]))
        return ("\"" + name.getValue() + "\"").str();
    return "?";
  }
};

} // namespace

static LogicalResult verifySameSize(Operation *op, Axis first, Axis second) {
  if (first.size() == second.size())
    return success();
  return op->emitOpError() << "axis " << first.index << " of " << first.owner
                           << " must match axis " << second.index << " of "
                           << second.owner << ", but they are " << first.size()
                           << " and " << second.size();
}

/// A scalar has rank 0.
static int64_t rankOf(Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? tile.getRank() : 0;
}

static LogicalResult verifyRank(Operation *op, StringRef owner, Value value,
                                int64_t expected) {
  if (rankOf(value.getType()) == expected)
    return success();
  return op->emitOpError() << owner << " must have rank " << expected
                           << ", but has rank " << rankOf(value.getType());
}

static LogicalResult verifySameElements(Operation *op, Value source,
                                        Value result) {
  Type from = getElementTypeOrSelf(source), to = getElementTypeOrSelf(result);
  if (from == to)
    return success();
  return op->emitOpError("source and result must have the same element type, "
                         "but have ")
         << from << " and " << to;
}

static LogicalResult verifyAxis(Operation *op, int32_t axis, int64_t rank) {
  if (axis >= 0 && axis < rank)
    return success();
  return op->emitOpError("the axis must be from 0 to ")
         << rank - 1 << ", but is " << axis;
}

LogicalResult BroadcastOp::verify() {
  if (failed(verifyRank(*this, "source", getSource(), 1)) ||
      failed(verifyRank(*this, "result", getResult(), 2)) ||
      failed(verifyAxis(*this, static_cast<int32_t>(getAxis()), 2)) ||
      failed(verifySameElements(*this, getSource(), getResult())))
    return failure();
  return verifySameSize(*this, {"source", getSource(), 0},
                        {"result", getResult(), 1 - getAxis()});
}

LogicalResult ViewOp::verify() {
  unsigned rank = getType().getRank();
  if (getSizes().size() != rank)
    return emitOpError("needs a size for each of ")
           << rank << " dimensions, but has " << getSizes().size();
  if (getStrides().size() != rank - 1)
    return emitOpError("needs a stride for each dimension but the last, so ")
           << rank - 1 << ", but has " << getStrides().size();
  if (!llvm::isPowerOf2_32(getAlign()) || getAlign() > 16)
    return emitOpError("align must be 1, 2, 4, 8 or 16, but is ")
           << static_cast<int32_t>(getAlign());
  return success();
}

static bool isTile(Value value) { return isa<TensorType>(value.getType()); }

bool mla::runsAlongView(Type value, ValueRange indices) {
  return rankOf(value) == (llvm::any_of(indices, isTile) ? 2 : 1);
}

bool mla::isWritten(Value array) {
  return llvm::any_of(array.getUsers(), [](Operation *user) {
    return isa<StoreOp, StoreRowsOp, ArriveOp>(user) ||
           (isa<ViewOp>(user) && isWritten(user->getResult(0)));
  });
}

/// The rules that loads and stores share. `owner` is what `value` is called.
static LogicalResult verifyAccess(Operation *op, StringRef owner, Value value,
                                  ViewType view, ValueRange indices) {
  if (indices.size() != view.getRank())
    return op->emitOpError("needs an index for each of the view's ")
           << view.getRank() << " dimensions, but has " << indices.size();

  int64_t rank = rankOf(value.getType());
  int64_t lowest = llvm::any_of(indices, isTile) ? 1 : 0;
  if (rank != lowest && rank != lowest + 1)
    return op->emitOpError() << owner << " must have rank " << lowest << " or "
                             << lowest + 1 << " when " << (lowest ? "an" : "no")
                             << " index is a tile, but has rank " << rank;
  for (auto [nth, index] : llvm::enumerate(indices))
    if (isTile(index) &&
        failed(verifySameSize(op, {"index " + std::to_string(nth), index, 0},
                              {owner, value, 0})))
      return failure();

  // mla-decompose makes the widening and the rounding ops of their own.
  Type stored = view.getStoredType(), element = getElementTypeOrSelf(value);
  if (!stored || element == stored ||
      (isa<FloatType>(stored) && element.isF32()) ||
      (isa<LoadOp>(op) && stored.isInteger(64) &&
       element.isSignlessInteger(32)))
    return success();
  Type expected =
      isa<FloatType>(stored) ? Float32Type::get(op->getContext()) : stored;
  return op->emitOpError() << owner << " must hold " << expected
                           << " for a view of " << stored << ", but holds "
                           << element;
}

LogicalResult LoadOp::verify() {
  return verifyAccess(*this, "result", getResult(), getView().getType(),
                      getIndices());
}

LogicalResult StoreOp::verify() {
  return verifyAccess(*this, "value", getValue(), getView().getType(),
                      getIndices());
}

LogicalResult RoundOp::verify() {
  SmallVector<Type> floats = llvm::filter_to_vector(storedTypes(getContext()),
                                                    llvm::IsaPred<FloatType>);
  auto type = dyn_cast<TypeAttr>(getStored());
  if (!type || llvm::is_contained(floats, type.getValue()))
    return success();
  return emitOpError("cannot round to ")
         << type << "; expected a parameter's name or one of " << floats;
}

LogicalResult ArriveOp::verify() {
  ViewType view = getView().getType();
  Type stored = view.getStoredType();
  if (view.getRank() == 1 && (!stored || stored.isSignlessInteger(32)))
    return success();
  return emitOpError("the counters must be a !mla.view<1, i32>, but are ")
         << view;
}

SmallVector<int32_t> mla::scaleColumns(Type scales,
                                       std::optional<ArrayRef<int32_t>> order) {
  if (order)
    return llvm::to_vector(*order);
  return llvm::to_vector(
      llvm::seq(int32_t(cast<RankedTensorType>(scales).getDimSize(1))));
}

bool mla::movesWholeBits(ArrayRef<int32_t> order) {
  for (size_t bit = 1; bit < order.size(); bit *= 2) {
    int32_t step = order[bit] - order[0];
    if (step && !llvm::isPowerOf2_32(step))
      return false;
    for (size_t i = 0; i < bit; ++i)
      if ((order[i] & step) ||
          (bit + i < order.size() && order[bit + i] != (order[i] | step)))
        return false;
  }
  return !order.empty();
}

LogicalResult mla::verifyBlocks(Operation *op, Type values, Type scales,
                                std::optional<ArrayRef<int32_t>> order) {
  int64_t columns = cast<RankedTensorType>(values).getDimSize(1);
  int64_t available = cast<RankedTensorType>(scales).getDimSize(1);
  for (int32_t column : order.value_or(ArrayRef<int32_t>()))
    if (column < 0 || (ShapedType::isStatic(available) && column >= available))
      return op->emitOpError("order names column ")
             << column << ", which " << scales << " does not have";
  int64_t blocks = order ? int64_t(order->size()) : available;
  if (ShapedType::isDynamic(columns) || ShapedType::isDynamic(blocks) ||
      (blocks > 0 && columns % blocks == 0))
    return success();
  return op->emitOpError()
         << (order ? "the entries of order must divide the columns"
                   : "the columns of scales must divide those")
         << " of values, but they are " << blocks << " and " << columns;
}

LogicalResult DequantizeOp::verify() {
  if (failed(verifySameSize(*this, {"values", getValues(), 0},
                            {"scales", getScales(), 0})))
    return failure();
  return verifyBlocks(*this, getValues().getType(), getScales().getType(),
                      getOrder());
}

LogicalResult DotOp::verify() {
  unsigned k = getTransposed() ? 1 : 0;
  return success(succeeded(verifySameSize(*this, {"lhs", getLhs(), 1},
                                          {"rhs", getRhs(), k})) &&
                 succeeded(verifySameSize(*this, {"lhs", getLhs(), 0},
                                          {"acc", getAcc(), 0})) &&
                 succeeded(verifySameSize(*this, {"rhs", getRhs(), 1 - k},
                                          {"acc", getAcc(), 1})));
}

/// The result must have the shape of `source` without an axis, or without any.
static LogicalResult verifyReduced(Operation *op, Value source,
                                   std::optional<uint32_t> axis) {
  Value result = op->getResult(0);
  int64_t rank = rankOf(source.getType());
  if (!axis) {
    if (isTile(result))
      return op->emitOpError("result must be a scalar when there is no axis, "
                             "but is ")
             << result.getType();
    return success();
  }

  if (rank == 1)
    return op->emitOpError(
        "a source of rank 1 gives a scalar, and takes no axis");
  if (failed(verifyAxis(op, static_cast<int32_t>(*axis), rank)) ||
      failed(verifyRank(op, "result", result, rank - 1)))
    return failure();
  for (unsigned kept = 0; kept < rank - 1; ++kept)
    if (failed(verifySameSize(op,
                              {"source", source, kept < axis ? kept : kept + 1},
                              {"result", result, kept})))
      return failure();
  return success();
}

LogicalResult ReduceOp::verify() {
  RankedTensorType source = getSource().getType();
  Type element = source.getElementType();
  bool takesFlags = getKind() == ReduceKind::Any;
  if (takesFlags != element.isInteger(1))
    return emitOpError() << "'" << stringifyReduceKind(getKind()) << "' takes "
                         << (takesFlags ? "i1" : "numbers")
                         << ", but source holds " << element;
  if (failed(verifySameElements(*this, getSource(), getResult())))
    return failure();

  int64_t rank = source.getRank();
  // The sum over warps that share out a dot's k has a third axis.
  bool isScheduled = isa_and_nonnull<LayoutAttr>(source.getEncoding()) ||
                     getSource().getDefiningOp<BlockDotOp>();
  int64_t highest = isScheduled ? 3 : 2;
  if (rank < 1 || rank > highest)
    return emitOpError("source must have rank 1 or 2, but has rank ") << rank;
  return verifyReduced(*this, getSource(), getAxis());
}

LogicalResult ArgmaxOp::verify() {
  return verifyReduced(*this, getSource(), getAxis());
}

LogicalResult ScanOp::verify() {
  return verifyAxis(*this, static_cast<int32_t>(getAxis()), rankOf(getType()));
}

LogicalResult ReshapeOp::verify() {
  RankedTensorType source = getSource().getType();
  if (source.hasStaticShape() && getType().hasStaticShape() &&
      source.getNumElements() != getType().getNumElements())
    return emitOpError("source and result must have equally many elements, "
                       "but have ")
           << source.getNumElements() << " and " << getType().getNumElements();
  return verifySameElements(*this, getSource(), getResult());
}

LogicalResult TransposeTileOp::verify() {
  if (failed(verifyRank(*this, "source", getSource(), 2)) ||
      failed(verifyRank(*this, "result", getResult(), 2)))
    return failure();
  for (unsigned axis : {0, 1})
    if (failed(verifySameSize(*this, {"source", getSource(), axis},
                              {"result", getResult(), 1 - axis})))
      return failure();
  return verifySameElements(*this, getSource(), getResult());
}

LogicalResult OnlineSoftmaxOp::verify() {
  Axis rows{"scores", getScores(), 0};
  if (failed(verifySameSize(*this, rows, {"level", getLevel(), 0})))
    return failure();
  return verifySameSize(*this, rows, {"acc", getAcc(), 0});
}

LogicalResult SplitReduceOp::verify() {
  if (failed(verifySameSize(*this, {"parts", getParts(), 0},
                            {"part_lse", getPartLse(), 0})))
    return failure();
  return verifySameSize(*this, {"parts", getParts(), 1}, {"row", getRow(), 0});
}
