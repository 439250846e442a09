// Verifies records, and the ops of RowOps.td.

#include "mla/Dialect/TileOps.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mla;

using Reporter = function_ref<InFlightDiagnostic()>;

static constexpr unsigned maxRecordBytes = 1 << 20, maxSegments = 64;

namespace {
/// The bytes of a plane that a segment's values or scales take.
struct Field {
  std::string name;
  unsigned plane;
  uint64_t first, end;
};
} // namespace

static FailureOr<Field> verifyField(Reporter emitError, const Twine &name,
                                    ArrayRef<PlaneAttr> planes, Type type,
                                    unsigned count, unsigned plane,
                                    unsigned offset) {
  auto refuse = [&] { return emitError() << name << ": "; };
  if (!isa<FloatType>(type) ||
      !llvm::is_contained(storedTypes(type.getContext()), type))
    return refuse() << "type is " << type
                    << "; expected a float that a view can hold";
  if (plane >= planes.size())
    return refuse() << "plane is " << plane << ", but there are "
                    << planes.size();
  uint64_t bits = type.getIntOrFloatBitWidth();
  if (count * bits % 8)
    return refuse() << "count is " << count << "; expected whole bytes";
  unsigned bytes = llvm::divideCeil(bits, 8u);
  if (offset % bytes || planes[plane].getAlign() < bytes)
    return refuse() << "offset is " << offset << " and the plane's align "
                    << planes[plane].getAlign() << "; expected multiples of "
                    << bytes;
  Field field{name.str(), plane, offset, offset + count * bits / 8};
  if (field.end > planes[plane].getBytes())
    return refuse() << "offset is " << offset << ", so it ends at byte "
                    << field.end << " of " << planes[plane].getBytes();
  return field;
}

static FailureOr<Field> verifyScales(Reporter emitError, const Twine &name,
                                     ArrayRef<PlaneAttr> planes,
                                     ScalesAttr scales, unsigned count) {
  unsigned block = scales.getBlock(), interleave = scales.getInterleave();
  if (block < 2 || !llvm::isPowerOf2_32(block) || count % block)
    return emitError() << name << ": block is " << block
                       << "; expected a power of two, from 2 up, that divides "
                       << count;
  unsigned blocks = count / block;
  if (interleave != 1 &&
      (!llvm::isPowerOf2_32(blocks) || !interleave || blocks % interleave))
    return emitError() << name << ": interleave is " << interleave
                       << "; expected it to divide a power of two of blocks, "
                       << "but there are " << blocks;
  if (scales.getType().isIntOrFloat() &&
      scales.getType().getIntOrFloatBitWidth() < 8)
    return emitError() << name << ": type is " << scales.getType()
                       << "; expected 8 bits or more";
  if (scales.getPrecision() && !scales.getPrecision().isBF16())
    return emitError() << name << ": precision is " << scales.getPrecision()
                       << "; expected bf16";
  if (FloatAttr top = scales.getTop(); top && !(top.getValueAsDouble() >= 1))
    return emitError() << name << ": top is " << top << "; expected 1 or more";
  return verifyField(emitError, name, planes, scales.getType(), blocks,
                     scales.getPlane(), scales.getOffset());
}

LogicalResult RecordAttr::verify(Reporter emitError, ArrayRef<PlaneAttr> planes,
                                 ArrayRef<SegmentAttr> segments) {
  if (segments.empty() || segments.size() > maxSegments)
    return emitError() << "a record has 1 to " << maxSegments
                       << " segments, but this has " << segments.size();
  for (auto [nth, plane] : llvm::enumerate(planes))
    if (plane.getBytes() > maxRecordBytes || plane.getAlign() > 16 ||
        !llvm::isPowerOf2_32(plane.getAlign()))
      return emitError() << "plane " << nth << ": expected bytes of at most "
                         << maxRecordBytes << ", and an align of 1, 2, 4, 8 or "
                         << "16, but found " << plane;
  SmallVector<Field> fields;
  auto add = [&](FailureOr<Field> field) -> LogicalResult {
    if (failed(field))
      return failure();
    for (const Field &other : fields)
      if (other.plane == field->plane && other.first < field->end &&
          field->first < other.end)
        return emitError() << field->name << ": offset is " << field->first
                           << ", so it overlaps " << other.name;
    fields.push_back(*field);
    return success();
  };
  for (auto [nth, segment] : llvm::enumerate(segments)) {
    std::string name = "segment " + std::to_string(nth);
    if (!segment.getCount())
      return emitError() << name << ": count is 0";
    if (failed(add(verifyField(emitError, name, planes, segment.getType(),
                               segment.getCount(), segment.getPlane(),
                               segment.getOffset()))) ||
        (segment.getScales() &&
         failed(add(verifyScales(emitError, "the scales of " + name, planes,
                                 segment.getScales(), segment.getCount())))))
      return failure();
  }
  return success();
}

int64_t RecordAttr::getWidth() const {
  int64_t width = 0;
  for (SegmentAttr segment : getSegments())
    width += segment.getCount();
  return width;
}

RecordAttr RowsType::getRecord() const {
  return dyn_cast<RecordAttr>(getStored());
}

LogicalResult RowsType::verify(Reporter emitError, unsigned rank,
                               Attribute stored) {
  if (rank == 0)
    return emitError() << "an array of rows needs at least one dimension";
  if (!isa<StringAttr, RecordAttr>(stored))
    return emitError() << "rows are a #mla.record or a parameter's name, but "
                          "found "
                       << stored;
  return success();
}

LogicalResult SizeOp::verify() {
  auto rows = dyn_cast<RowsType>(getView().getType());
  unsigned rank =
      rows ? rows.getRank() : cast<ViewType>(getView().getType()).getRank();
  if (getAxis() < rank)
    return success();
  return emitOpError("the axis must be from 0 to ")
         << rank - 1 << ", but is " << static_cast<int32_t>(getAxis());
}

/// Sizes that are still names are compared once they are numbers.
static bool differ(int64_t first, int64_t second) {
  return ShapedType::isStatic(first) && ShapedType::isStatic(second) &&
         first != second;
}

static LogicalResult verifyRows(Operation *op, RankedTensorType values,
                                RowsType rows, ValueRange indices) {
  if (indices.size() != rows.getRank())
    return op->emitOpError("needs an index for each of ")
           << rows.getRank() << " dimensions, but has " << indices.size();
  if (llvm::none_of(indices.getTypes(), llvm::IsaPred<TensorType>))
    return op->emitOpError("needs an index that is a tile");
  for (auto [nth, index] : llvm::enumerate(indices.getTypes()))
    if (auto tile = dyn_cast<RankedTensorType>(index);
        tile && differ(tile.getDimSize(0), values.getDimSize(0)))
      return op->emitOpError("index ")
             << nth << " has " << tile.getDimSize(0)
             << " entries, but there are " << values.getDimSize(0) << " rows";
  if (RecordAttr record = rows.getRecord();
      record && differ(record.getWidth(), values.getDimSize(1)))
    return op->emitOpError("the record has ")
           << record.getWidth() << " values, but the tile has "
           << values.getDimSize(1) << " columns";
  return success();
}

LogicalResult LoadRowsOp::verify() {
  return verifyRows(*this, getType(), getRows().getType(), getIndices());
}

LogicalResult StoreRowsOp::verify() {
  return verifyRows(*this, getValue().getType(), getRows().getType(),
                    getIndices());
}

LogicalResult SliceOp::verify() {
  RankedTensorType source = getSource().getType();
  if (differ(source.getDimSize(0), getType().getDimSize(0)))
    return emitOpError("source and result must have the same rows, but have ")
           << source.getDimSize(0) << " and " << getType().getDimSize(0);
  std::optional<int64_t> first = getConstantIntValue(getFirst());
  if (!first || source.isDynamicDim(1) || getType().isDynamicDim(1))
    return success();
  int64_t end = *first + getType().getDimSize(1);
  if (*first < 0 || end > source.getDimSize(1))
    return emitOpError("takes columns ")
           << *first << " to " << end << " of " << source.getDimSize(1);
  return success();
}

LogicalResult ConcatOp::verify() {
  int64_t columns = 0;
  for (Type type : getParts().getTypes()) {
    auto part = cast<RankedTensorType>(type);
    if (differ(part.getDimSize(0), getType().getDimSize(0)))
      return emitOpError("parts and result must have the same rows, but have ")
             << part.getDimSize(0) << " and " << getType().getDimSize(0);
    if (part.isDynamicDim(1))
      return success();
    columns += part.getDimSize(1);
  }
  if (differ(columns, getType().getDimSize(1)))
    return emitOpError("the parts have ")
           << columns << " columns, but the result has "
           << getType().getDimSize(1);
  return success();
}
