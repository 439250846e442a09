// Reads a record's fields, each through a view of its own type.

#include "Records.h"

#include <numeric>

using namespace mlir;
using namespace mla;

RecordBuilder::RecordBuilder(Operation *op, RecordAttr record,
                             const Unpacked &rows, ValueRange indices)
    : FormulaBuilder(op), record(record), rows(rows), indices(indices) {
  for (Type type : indices.getTypes())
    if (auto tile = dyn_cast<RankedTensorType>(type))
      height = tile.getDimSize(0);
}

RankedTensorType RecordBuilder::tileOf(int64_t columns) {
  return RankedTensorType::get({height, columns}, getF32Type());
}

std::pair<Value, SmallVector<Value>> RecordBuilder::locate(Type type,
                                                           unsigned plane,
                                                           unsigned offset,
                                                           unsigned columns) {
  unsigned first = 8 * offset / type.getIntOrFloatBitWidth();
  SmallVector<Value> sizes = rows.sizes, all = indices;
  sizes.push_back(make<arith::ConstantIntOp>(first + columns, 32));
  all.push_back(make<arith::ConstantIntOp>(first, 32));
  return {make<ViewOp>(
              ViewType::get(getContext(), sizes.size(), TypeAttr::get(type)),
              rows.planes[plane].base, sizes, rows.planes[plane].strides,
              std::gcd(record.getPlanes()[plane].getAlign(), offset)),
          all};
}

Value RecordBuilder::load(Type type, unsigned plane, unsigned offset,
                          unsigned columns) {
  auto [view, at] = locate(type, plane, offset, columns);
  return make<LoadOp>(tileOf(columns), view, at);
}

void RecordBuilder::store(Value values, Type type, unsigned plane,
                          unsigned offset) {
  auto tile = cast<RankedTensorType>(values.getType());
  auto [view, at] =
      locate(type, plane, offset, tile.getRank() == 2 ? tile.getDimSize(1) : 1);
  StoreOp::create(*this, values, view, at);
}

Value RecordBuilder::slice(Value tile, unsigned first, unsigned columns) {
  return make<SliceOp>(tileOf(columns), tile,
                       make<arith::ConstantIntOp>(first, 32));
}

/// Appends a segment's scaled values. Scales come a power of two at a time:
/// with those that follow, if the plane goes on that far, or else in parts.
static void applyScales(RecordBuilder &b, SegmentAttr segment, Value values,
                        SmallVectorImpl<Value> &parts) {
  ScalesAttr scales = segment.getScales();
  unsigned block = scales.getBlock(), blocks = segment.getCount() / block;
  unsigned bytes = scales.getType().getIntOrFloatBitWidth() / 8;
  unsigned room = b.record.getPlanes()[scales.getPlane()].getBytes();
  for (unsigned first = 0; first < blocks;) {
    unsigned offset = scales.getOffset() + first * bytes;
    unsigned columns = llvm::bit_ceil(blocks - first);
    if (offset + columns * bytes > room)
      columns /= 2;
    unsigned taken = std::min(columns, blocks - first);
    SmallVector<int32_t> order;
    for (unsigned nth = 0; nth < taken; ++nth)
      order.push_back(scales.columnOf(nth, blocks));
    Value loaded = b.load(scales.getType(), scales.getPlane(), offset, columns);
    parts.push_back(
        b.make<DequantizeOp>(b.slice(values, first * block, taken * block),
                             loaded, b.getDenseI32ArrayAttr(order)));
    first += taken;
  }
}

Value mla::loadRows(RecordBuilder &b) {
  ArrayRef<SegmentAttr> segments = b.record.getSegments();
  SmallVector<Value> stored =
      llvm::map_to_vector(segments, [&](SegmentAttr segment) {
        return b.load(segment.getType(), segment.getPlane(),
                      segment.getOffset(), segment.getCount());
      });
  SmallVector<Value> parts;
  for (auto [segment, values] : llvm::zip(segments, stored))
    if (segment.getScales())
      applyScales(b, segment, values, parts);
    else
      parts.push_back(values);
  return b.make<ConcatOp>(b.tileOf(b.record.getWidth()), parts);
}
