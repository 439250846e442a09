// The block-level ops that the GPU passes make, and their verifiers.

#include "Verify.h"

#include "mla/Layout/DotLayout.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TensorEncoding.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;

namespace mla {

namespace {
/// Runs when a type is parsed, so the layouts that passes make cost nothing.
struct LayoutEncoding
    : VerifiableTensorEncoding::ExternalModel<LayoutEncoding, LayoutAttr> {
  LogicalResult
  verifyEncoding(Attribute attr, ArrayRef<int64_t> sizes, Type,
                 function_ref<InFlightDiagnostic()> emitError) const {
    if (!hasPowerOfTwoSizes(sizes))
      return emitError() << "a layout needs sizes that are powers of two, "
                            "and 2^24 elements at most";
    auto layout = cast<LayoutAttr>(attr);
    Bases bases =
        llvm::to_vector_of<uint32_t, 8>(layout.getRegisters().asArrayRef());
    if (llvm::is_contained(bases, 0))
      return emitError() << "registers never repeat data, but " << attr
                         << " has a register base of 0";
    size_t registerBits = bases.size();
    llvm::append_range(bases, layout.getLanes().asArrayRef());
    llvm::append_range(bases, layout.getWarps().asArrayRef());
    bool isShared = bases.size() == registerBits;
    llvm::erase(bases, 0);
    if (!isShared && !llvm::all_of(bases, llvm::isPowerOf2_32))
      return emitError() << "only a layout in shared memory may mix bits, but "
                         << attr << " has lanes";
    uint32_t elements = TileShape(sizes).elements();
    if (reachOf(bases) >= elements || rankOfMap(bases) != bases.size() ||
        bases.size() != llvm::Log2_32(elements))
      return emitError() << attr << " must reach each of the tile's "
                         << elements << " elements exactly once";
    return success();
  }
};
} // namespace

void MlaDialect::registerBlockOps() {
  LayoutAttr::attachInterface<LayoutEncoding>(*getContext());
  addOperations<
#define GET_OP_LIST
#include "mla/Dialect/BlockOps.cpp.inc"
      >();
}

static bool hasLayout(RankedTensorType tile) {
  return isa_and_present<LayoutAttr>(tile.getEncoding());
}

/// Whether `parts` is a power of two that leaves each part `least` or more.
static bool sharesOut(int64_t size, int32_t parts, int64_t least) {
  return parts > 0 && llvm::isPowerOf2_32(parts) && size / parts >= least;
}

static LogicalResult verifyProduct(Operation *op, RankedTensorType lhs,
                                   RankedTensorType rhs, bool transposed,
                                   int64_t sums) {
  auto result = cast<RankedTensorType>(op->getResult(0).getType());
  if (lhs.getRank() == 2 && rhs.getRank() == 2) {
    SmallVector<int64_t> shape{lhs.getDimSize(0), rhs.getDimSize(!transposed)};
    if (sums > 1)
      shape.insert(shape.begin(), sums);
    if (lhs.getDimSize(1) == rhs.getDimSize(transposed) &&
        lhs.getElementType() == rhs.getElementType() &&
        result.getShape() == ArrayRef(shape))
      return success(succeeded(verifyTile(op, lhs)) &&
                     succeeded(verifyTile(op, rhs)));
  }
  return op->emitOpError("cannot multiply ")
         << lhs << " by " << rhs << " into " << result;
}

static LogicalResult verifyBuffer(Operation *op, Value buffer) {
  if (buffer.getDefiningOp<AllocOp>())
    return success();
  return op->emitOpError(
      "needs a buffer that comes straight from mla.block.alloc");
}

static LogicalResult verifySlot(Operation *op, TypedValue<SharedType> buffer,
                                Value slot) {
  APInt number;
  unsigned slots = buffer.getType().getSlots();
  if (matchPattern(slot, m_ConstantInt(&number)) && number.uge(slots))
    return op->emitOpError("uses slot ")
           << number.getSExtValue() << ", but the buffer has " << slots;
  return verifyBuffer(op, buffer);
}

/// `scales` has a row for each row of `values`, and a column for each block.
static LogicalResult verifyScales(Operation *op, RankedTensorType values,
                                  Value scales,
                                  std::optional<ArrayRef<int32_t>> order) {
  if (!scales)
    return success();
  auto type = cast<RankedTensorType>(scales.getType());
  if (type.getRank() == 2 && type.getDimSize(0) == values.getDimSize(0) &&
      type.getDimSize(1) > 0 &&
      (order ? movesWholeBits(*order)
             : values.getDimSize(1) % type.getDimSize(1) == 0))
    return verifyBlocks(op, values, type, order);
  return op->emitOpError("scales must cut each row into equal blocks, but ")
         << type << " does not fit " << values;
}

LogicalResult WidenOp::verify() {
  RankedTensorType values = getValues().getType();
  if (values.getShape() != getType().getShape() ||
      values.getEncoding() != getType().getEncoding())
    return emitOpError(
               "must keep the shape and layout of its values, but turns ")
           << values << " into " << getType();
  if (!isa<FloatType>(values.getElementType()))
    return emitOpError("values must hold floats, but hold ")
           << values.getElementType();
  return verifyScales(*this, values, getScales(), getOrder());
}

LogicalResult BlockDotOp::verify() {
  RankedTensorType lhs = getLhs().getType(), rhs = getRhs().getType();
  if (getScales() && !getTransposed()) {
    if (!lhs.getElementType().isF32())
      return emitOpError("needs an lhs of f32 for scales along N, but has ")
             << lhs;
    lhs = lhs.clone(rhs.getElementType());
  }
  if (failed(
          verifyProduct(*this, lhs, rhs, getTransposed(), getWarps().back())))
    return failure();
  const GpuTarget *target = targetOf(*this);
  const MatrixInstruction *instruction =
      target ? target->findMatrixInstruction(getInstruction()) : nullptr;
  // Until there are layouts, the name may stand for the group instruction.
  if (target && !instruction && hasLayout(lhs))
    return refuseInstruction(*this, getInstruction(), *target);
  std::array<unsigned, 3> least{1, 1, 1};
  if (instruction)
    least = OrientedInstruction(*instruction, getSwapped()).sizes;
  std::array<int64_t, 3> sizes{lhs.getDimSize(0), getType().getShape().back(),
                               lhs.getDimSize(1)};
  for (auto [axis, warps] : llvm::enumerate(getWarps()))
    if (!sharesOut(sizes[axis], warps, least[axis]))
      return emitOpError() << warps << " warps cannot share out "
                           << Twine("MNK"[axis]) << ", which is " << sizes[axis]
                           << ", in parts of " << least[axis] << " or more";
  bool isFp4 = storageBits(rhs) == 4;
  if ((!getFactors().empty() && getFactors().size() != 1u + isFp4) ||
      llvm::any_of(getFactors().getTypes(), [&](Type type) {
        return storageBits(type) != (isFp4 ? 8 : 32);
      }))
    return emitOpError("takes two factors of f8E8M0FNU for fp4, and otherwise "
                       "one of f32");
  for (auto [values, powers] :
       llvm::zip(std::array{lhs, rhs}, getPowersMutable()))
    if (failed(verifyScales(*this, values, powers.get(), std::nullopt)))
      return failure();
  return verifyScales(*this, rhs, getScales(), getOrder());
}

static RankedTensorType tileIn(Value operand) {
  auto buffer = dyn_cast<SharedType>(operand.getType());
  return buffer ? buffer.getTile() : cast<RankedTensorType>(operand.getType());
}

RankedTensorType GroupDotOp::getLhsTile() { return tileIn(getLhs()); }
RankedTensorType GroupDotOp::getRhsTile() { return tileIn(getRhs()); }

static LogicalResult verifyOperand(Operation *op, Value operand, Value slot) {
  auto buffer = dyn_cast<TypedValue<SharedType>>(operand);
  if (bool(buffer) != bool(slot))
    return op->emitOpError("needs a slot for an operand just if that is a "
                           "buffer");
  return buffer ? verifySlot(op, buffer, slot) : success();
}

LogicalResult GroupDotOp::verify() {
  if (failed(verifyOperand(*this, getLhs(), getLhsSlot())) ||
      failed(verifyOperand(*this, getRhs(), getRhsSlot())))
    return failure();
  if (isSwapped() && !getLhsSlot())
    return emitOpError("needs an operand in shared memory");
  RankedTensorType lhs = getLhsTile(), rhs = getRhsTile();
  if (!isSwapped() && lhs.getRank() == 2 && rhs.getRank() == 2 &&
      lhs.getDimSize(1) > 0 && getFirstK() % lhs.getDimSize(1) == 0 &&
      getFirstK() < rhs.getDimSize(getTransposed())) {
    SmallVector<int64_t> part(rhs.getShape());
    part[getTransposed()] = std::min(part[getTransposed()], lhs.getDimSize(1));
    rhs = rhs.dropEncoding().clone(part);
  } else if (getFirstK()) {
    return emitOpError("cannot start ")
           << lhs << " at " << int32_t(getFirstK()) << " of the K of " << rhs;
  }
  if (failed(verifyProduct(*this, lhs, rhs, getTransposed(), 1)))
    return failure();
  if (getScales() && (!isSwapped() || !getTransposed() || getAsync()))
    return emitOpError("takes scales only for a transposed rhs in registers, "
                       "and cannot be async then");
  if (failed(verifyScales(*this, rhs, getScales(), getOrder())))
    return failure();
  bool isFp8 = isa<Float8E4M3FNType>(lhs.getElementType()) && getLhsSlot() &&
               getRhsSlot() && getTransposed();
  if (!isFp8 && !isa<BFloat16Type, Float16Type>(lhs.getElementType()))
    return emitOpError("operands must hold bf16 or f16, or be buffers of "
                       "f8E4M3FN with rhs transposed, but hold ")
           << lhs.getElementType();
  if (getAsync() && !llvm::all_of(getResult().getUsers(),
                                  llvm::IsaPred<GroupDotOp, AwaitDotsOp>))
    return emitOpError("is async, but its result is used without a wait");
  const GpuTarget *target = targetOf(*this);
  if (!target)
    return success();
  if (!target->groupInstruction)
    return refuseInstruction(*this, "a group instruction", *target);
  const GroupInstruction &instruction = *target->groupInstruction;
  unsigned m = instruction.m, n = instruction.leastN;
  // A group's warps may repeat one another's part of a narrow rhs.
  if (isSwapped())
    std::tie(m, n) =
        std::pair(n, getGroups()[1] > 1 ? m : m / instruction.warps());
  if (sharesOut(getType().getDimSize(0), getGroups()[0], m) &&
      sharesOut(getType().getDimSize(1), getGroups()[1], n) &&
      lhs.getDimSize(1) >= instruction.k)
    return success();
  return emitOpError("must leave each group ")
         << m << " x " << n << " x " << instruction.k << " or more, but shares "
         << getType() << " with K = " << lhs.getDimSize(1) << " among "
         << getGroups()[0] << " x " << getGroups()[1];
}

LogicalResult ColumnOp::verify() {
  RankedTensorType source = getSource().getType();
  if (source.getRank() == 2 && getColumn() < source.getDimSize(1) &&
      getType().getShape() == source.getShape().drop_back())
    return success();
  return emitOpError("cannot make ")
         << getType() << " from column " << int32_t(getColumn()) << " of "
         << source;
}

RankedTensorType FoldColumnsOp::foldedType(Type source) {
  TileShape shape = shapeOf(source);
  Layout layout = layoutOf(source);
  Layout kept{splitBits(reachOf(layout.threads()) & shape.mask(1))};
  return withLayout(cast<RankedTensorType>(source).clone(
                        {shape.size(0), kept.numRegisters()}),
                    layout.project([&](uint32_t index) {
                      return index / shape.columns() * kept.numRegisters() +
                             kept.registerOf(index);
                    }));
}

LogicalResult FoldColumnsOp::verify() {
  RankedTensorType source = getSource().getType();
  if (hasLayout(source) && getType() == foldedType(source))
    return success();
  return emitOpError("cannot make ") << getType() << " from " << source;
}

LogicalResult PartitionOp::verify() {
  constexpr uint32_t groupWarps = 4, mostWarps = 32;
  if (getWarps() < groupWarps || getWarps() > mostWarps ||
      !llvm::isPowerOf2_32(getWarps()))
    return emitOpError("warps must be a power of two from ")
           << groupWarps << " to " << mostWarps << ", but is "
           << int32_t(getWarps());
  auto previous = dyn_cast_if_present<PartitionOp>((*this)->getPrevNode());
  uint32_t first = previous ? previous.getFirstWarp() + previous.getWarps() : 0;
  if (getFirstWarp() != first || first % getWarps())
    return emitOpError("must start at warp ")
           << first << ", and that must be a multiple of its warps";
  if (getRegisters() < 24 || getRegisters() > 256 || getRegisters() % 8)
    return emitOpError("registers must be a multiple of 8 from 24 to 256, but "
                       "is ")
           << int32_t(getRegisters());
  if (!isa_and_present<PartitionOp, func::ReturnOp>((*this)->getNextNode()))
    return emitOpError("must come last in its kernel");
  const GpuTarget *target = targetOf(*this);
  if (target && !target->groupInstruction)
    return refuseInstruction(*this, "partitions of warps", *target);
  return success();
}

LogicalResult ConvertLayoutOp::verify() {
  if (hasLayout(getSource().getType()) && hasLayout(getType()))
    return success();
  return emitOpError("source and result must both have layouts");
}

LogicalResult ReduceInWarpOp::verify() {
  RankedTensorType source = getSource().getType();
  if (!hasLayout(source) || !hasLayout(getType()))
    return emitOpError("source and result must both have layouts");
  SmallVector<int64_t> kept;
  if (std::optional<uint32_t> axis = getAxis()) {
    if (*axis >= source.getRank())
      return emitOpError("the axis must be from 0 to ")
             << source.getRank() - 1 << ", but is " << int32_t(*axis);
    llvm::append_range(kept, source.getShape());
    kept.erase(kept.begin() + *axis);
  }
  if (getType().getShape().drop_front() == ArrayRef(kept))
    return success();
  return emitOpError("result must have a new leading axis and then those that "
                     "are kept, but turns ")
         << source << " into " << getType();
}

LogicalResult AllocOp::verify() {
  constexpr unsigned maxSlots = 16;
  RankedTensorType tile = getType().getTile();
  if (failed(verifyTile(*this, tile)))
    return failure();
  if (getType().getSlots() < 1 || getType().getSlots() > maxSlots)
    return emitOpError("slots must be from 1 to ")
           << maxSlots << ", but is " << getType().getSlots();
  if (tile.getEncoding() &&
      !(hasLayout(tile) && layoutOf(tile).threads().empty()))
    return emitOpError(
               "a buffer's layout has no lanes and no warps, but this is ")
           << tile.getEncoding();
  if (int32_t offset = int32_t(getOffset().value_or(0));
      offset < 0 || offset % 16)
    return emitOpError("offset must be a multiple of 16 from 0 up, but is ")
           << offset;
  return success();
}

static LogicalResult verifyMove(Operation *op, RankedTensorType tile,
                                TypedValue<SharedType> buffer, Value slot) {
  RankedTensorType held = buffer.getType().getTile();
  if (tile.dropEncoding() != held.dropEncoding())
    return op->emitOpError("moves ")
           << tile << ", but the buffer holds " << held;
  return verifySlot(op, buffer, slot);
}

LogicalResult SharedLoadOp::verify() {
  return verifyMove(*this, getType(), getBuffer(), getSlot());
}

LogicalResult SharedStoreOp::verify() {
  return verifyMove(*this, getValue().getType(), getBuffer(), getSlot());
}

bool isSingular(Value size, Value index) {
  return isOneInteger(size) && isZeroInteger(index);
}

Value withoutClamp(Value number) {
  auto clamp = number.getDefiningOp<arith::MaxSIOp>();
  return clamp && isZeroInteger(clamp.getRhs()) ? clamp.getLhs() : number;
}

bool hasKnownColumns(Value view, ValueRange indices, RankedTensorType tile) {
  std::optional<int64_t> size =
      getConstantIntValue(view.getDefiningOp<ViewOp>().getSizes().back());
  int64_t first = getConstantIntValue(indices.back()).value_or(-1);
  int64_t firstBits = first * storageBits(tile);
  return first >= 0 && firstBits % 128 == 0 && firstBits < INT32_MAX &&
         size >= first + tile.getDimSize(1);
}

bool suitsBulkCopies(Value viewValue, ValueRange indices,
                     RankedTensorType tile) {
  constexpr int64_t longestBox = 256, swizzledRows = 8;
  auto view = viewValue.getDefiningOp<ViewOp>();
  if (!view || view.getAlign() < 16 || tile.getRank() != 2 ||
      !isa<BlockArgument>(view.getBase()))
    return false;
  // A tensor map has five dimensions, and a row takes two.
  if (llvm::count_if(llvm::seq(view.getStrides().size()), [&](size_t i) {
        return !isSingular(view.getSizes()[i], indices[i]);
      }) > 3)
    return false;
  // The host describes the view to the engine, from the kernel's arguments.
  for (Value operand : view->getOperands()) {
    Value number = withoutClamp(operand);
    auto argument = dyn_cast<BlockArgument>(number);
    if (argument ? !isa<FunctionOpInterface>(argument.getOwner()->getParentOp())
                 : !getConstantIntValue(number))
      return false;
  }
  int64_t rowBytes = tile.getDimSize(1) * storageBits(tile) / 8;
  return (hasKnownColumns(view, indices, tile) || storageBits(tile) >= 8) &&
         storageBits(tile) <= 32 && rowBytes >= 32 &&
         rowBytes <= 128 * longestBox && tile.getDimSize(0) >= swizzledRows &&
         tile.getDimSize(0) <= longestBox;
}

static LogicalResult verifyRun(Operation *op, TypedValue<ViewType> view,
                               ValueRange first, uint32_t along,
                               RankedTensorType tile) {
  const GpuTarget *target = targetOf(op);
  if (target && target->bulkCopy.empty())
    return refuseInstruction(op, "a copy engine", *target);
  unsigned rank = view.getType().getRank();
  if (failed(verifyCount(op, "first indices", first.size(), rank)))
    return failure();
  if (along < rank - 1 && suitsBulkCopies(view, first, tile))
    return success();
  return op->emitOpError("cannot have the copy engine fetch ")
         << tile << " along dimension " << int32_t(along) << " of this view";
}

/// For an op that takes the rows of `tile` from a view.
template <typename Op>
static LogicalResult verifyRows(Op op, RankedTensorType tile) {
  ViewType view = op.getView().getType();
  if (failed(
          verifyCount(op, "indices", op.getIndices().size(), view.getRank())))
    return failure();
  if (tile.getElementType() != view.getStoredType() || tile.getRank() != 2)
    return op.emitOpError(
               "needs a tile of rank 2 and of the view's type, but copies ")
           << view << " into " << tile;
  for (auto [nth, index] : llvm::enumerate(op.getIndices().getTypes()))
    if (auto rows = dyn_cast<RankedTensorType>(index);
        rows &&
        (rows.getDimSize(0) != tile.getDimSize(0) || nth + 1 == view.getRank()))
      return op.emitOpError("index ")
             << nth << " is " << rows << ", which does not pick the rows of "
             << tile;
  return success();
}

LogicalResult PrefetchOp::verify() { return verifyRows(*this, getTile()); }

LogicalResult CopyOp::verify() {
  RankedTensorType tile = getBuffer().getType().getTile();
  if (failed(verifyRows(*this, tile)) ||
      failed(verifyCopyBytes(*this, getBytes())))
    return failure();
  const GpuTarget *target = targetOf(*this);
  if (tile.getDimSize(1) * storageBits(tile) / 8 < getBytes() ||
      (target &&
       slotBytes(getBuffer().getType()) >> target->laneBits < getBytes()))
    return emitOpError() << tile << " is too small for each lane to copy "
                         << getBytes() << " bytes of a row";
  if (getIsRun() && failed(verifyRun(*this, getView(), getFirst(),
                                     getAlong().value_or(~0u), tile)))
    return failure();
  return verifySlot(*this, getBuffer(), getSlot());
}

/// Only a channel has the second i64, which says that a slot is empty.
static LogicalResult verifySignals(Operation *op,
                                   TypedValue<SharedType> signals, Value slot,
                                   bool needsChannel = false) {
  RankedTensorType tile = signals.getType().getTile();
  if (tile.getNumElements() < 1 + needsChannel || tile.getNumElements() > 2 ||
      !tile.getElementType().isInteger(64))
    return op->emitOpError("needs signals of ")
           << (needsChannel ? "two" : "one or two") << " i64 each, but has "
           << tile;
  return verifySlot(op, signals, slot);
}

LogicalResult NextSlotOp::verify() {
  return verifySignals(*this, getSignals(), getResult(), /*needsChannel=*/true);
}

LogicalResult AcquireOp::verify() {
  return verifySignals(*this, getSignals(), getSlot(), /*needsChannel=*/true);
}

LogicalResult ReleaseOp::verify() {
  return verifySignals(*this, getSignals(), getSlot(), /*needsChannel=*/true);
}

LogicalResult BulkCopyOp::verify() {
  return success(succeeded(verifyRun(*this, getView(), getFirst(), getAlong(),
                                     getBuffer().getType().getTile())) &&
                 succeeded(verifySlot(*this, getBuffer(), getSlot())) &&
                 succeeded(verifySignals(*this, getSignals(), getSlot())));
}

LogicalResult CommitToOp::verify() {
  return verifySignals(*this, getSignals(), getSlot());
}

LogicalResult AwaitOp::verify() {
  return verifySignals(*this, getSignals(), getSlot());
}

void BarrierOp::build(OpBuilder &, OperationState &) {}

LogicalResult BarrierOp::verify() {
  const GpuTarget *target = targetOf(*this);
  if (getFlags() && target && target->votingBarrier.empty())
    return refuseInstruction(*this, "a barrier that votes", *target);
  return verifyCount(*this, "results", getNumResults(), getNumOperands());
}

LogicalResult WaitOp::verify() {
  return success(llvm::all_of(getBuffers(), [&](Value buffer) {
    return succeeded(verifyBuffer(*this, buffer));
  }));
}

} // namespace mla

#define GET_OP_CLASSES
#include "mla/Dialect/BlockOps.cpp.inc"
