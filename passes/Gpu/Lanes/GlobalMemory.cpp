// A lane's loads, stores and copies through views.

#include "Lanes.h"

using namespace mlir;

namespace mla {

Value orZeroPage(LaneBuilder &b, Value valid, Value pointer, bool uniform) {
  if (matchPattern(valid, m_One()))
    return pointer;
  return LLVM::SelectOp::create(b, valid, pointer, b.zeroPage(uniform));
}

namespace {
/// Where a run of elements is. `pointer + offset` may be used if `valid`.
struct Address {
  Value pointer, valid;
  uint32_t offset = 0;
};

/// Finds the addresses of a tile's elements. The work is shared by all the
/// pieces of a row that differ only by a constant.
class Addresser {
public:
  /// `threads` gives the part of an element's index that depends on the thread.
  Addresser(LaneBuilder &b, const GlobalAccess &access, RankedTensorType tile,
            ArrayRef<uint32_t> threads);

  /// `index` is the part that depends on the register.
  Address at(uint32_t index);
  /// The index bits that one access of a tile in `layout` covers.
  Bases vectorBits(const Layout &layout, unsigned mostBytes) const;
  bool staysInRow() const { return columnsFit; }

private:
  Address step(Address from, unsigned dimension, Value index);

  LaneBuilder &b;
  const GlobalAccess &access;
  unsigned bits;
  /// The elements along the view's last dimension: 1 if each is picked singly.
  uint32_t columns = 1;
  Value ownColumn;
  uint32_t ownColumnBits = 0;
  bool columnsFit = true;
  Address common;
  llvm::SmallDenseMap<uint32_t, Address> rows;
};
} // namespace

Addresser::Addresser(LaneBuilder &b, const GlobalAccess &access,
                     RankedTensorType tile, ArrayRef<uint32_t> threads)
    : b(b), access(access), bits(storageBits(tile)),
      common{access.base, b.flag(true)} {
  bool gathers = llvm::any_of(access.indices, [](auto index) {
    return !std::holds_alternative<Value>(index);
  });
  if (tile.getRank() == 2 || !gathers)
    columns = tile.getShape().back();
  for (auto [dimension, index] :
       llvm::enumerate(ArrayRef(access.indices).drop_back(columns > 1)))
    if (const Value *scalar = std::get_if<Value>(&index))
      common = step(common, dimension, *scalar);
  if (columns == 1)
    return;

  Bases own = llvm::map_to_vector<8>(
      threads, [&](uint32_t index) { return index % columns; });
  ownColumn = b.ofThread(own);
  ownColumnBits = reachOf(own);
  std::optional<int64_t> first =
      getConstantIntValue(std::get<Value>(access.indices.back()));
  std::optional<int64_t> size = getConstantIntValue(access.sizes.back());
  columnsFit = first && size && *first >= 0 && *first + columns <= *size;
}

Address Addresser::step(Address from, unsigned dimension, Value index) {
  auto wide = [&](Value value) {
    return b.createOrFold<arith::ExtSIOp>(b.getI64Type(), value);
  };
  Value bytes;
  if (dimension < access.strides.size())
    bytes = b.createOrFold<arith::MulIOp>(wide(index),
                                          wide(access.strides[dimension]));
  else if (bits < 8)
    bytes = wide(b.with<arith::ShRSIOp>(index, 1));
  else
    bytes = b.createOrFold<arith::MulIOp>(wide(index), wide(b.word(bits / 8)));
  Value inside = b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, index,
                                               access.sizes[dimension]);
  return {b.offsetBy(from.pointer, bytes), b.both(inside, from.valid)};
}

Address Addresser::at(uint32_t index) {
  // Small steps along a row stay constants, within reach of the page of zeros.
  uint32_t reach = 8 * zeroPageBytes / bits;
  uint32_t constant = index % columns % reach & ~ownColumnBits;
  auto columnAt = [&](uint32_t rest) {
    return b.createOrFold<arith::AddIOp>(
        b.with<arith::XOrIOp>(ownColumn, rest % columns),
        std::get<Value>(access.indices.back()));
  };
  auto [entry, isNew] = rows.try_emplace(index ^ constant, common);
  Address &row = entry->second;
  if (isNew) {
    if (columns > 1)
      row.pointer =
          step(row, access.strides.size(), columnAt(index ^ constant)).pointer;
    for (auto [dimension, picked] : llvm::enumerate(access.indices))
      if (auto *tile = std::get_if<const LaneTile *>(&picked))
        row = step(row, dimension, (*tile)->at(index / columns).value);
  }
  Value valid = row.valid;
  if (!columnsFit)
    valid = b.both(valid,
                   arith::CmpIOp::create(b, arith::CmpIPredicate::ult,
                                         columnAt(index), access.sizes.back()));
  return {row.pointer, valid, constant * bits / 8};
}

Bases Addresser::vectorBits(const Layout &layout, unsigned mostBytes) const {
  uint32_t held = reachOf(layout.registers) % columns;
  return splitBits(std::min(1u << llvm::countr_one(held),
                            std::max(1u, 8 * mostBytes / bits)) -
                   1);
}

/// Calls `visit` with the first index of each vector in `layout`.
static void forEachVector(const Layout &layout, ArrayRef<uint32_t> vector,
                          function_ref<void(uint32_t)> visit) {
  Bases outer = splitBits(reachOf(layout.registers) & ~reachOf(vector));
  for (uint32_t i = 0; i < 1u << outer.size(); ++i)
    visit(applyMap(outer, i));
}

LaneTile loadGlobal(LaneBuilder &b, const GlobalAccess &access,
                    Type resultType) {
  LaneTile result(resultType);
  Addresser addresser(b, access, result.type, result.layout.threads());
  Bases vector = addresser.vectorBits(
      result.layout,
      addresser.staysInRow() && b.target.loadsUnaligned ? 16 : access.align);
  unsigned count = 1u << vector.size();
  // Told that memory never changes, a back end can give an address that all
  // lanes share to its scalar unit, whose cache no fence reaches.
  bool uniform = !reachOf(result.layout.threads());
  forEachVector(result.layout, vector, [&](uint32_t index) {
    Address address = addresser.at(index);
    Value pointer = b.offsetBy(
        orZeroPage(b, address.valid, address.pointer, uniform), address.offset);
    SmallVector<Value> words =
        b.loadWords(pointer, count * storageBits(resultType) / 8,
                    std::max(access.align, storageBits(resultType) / 8),
                    /*invariant=*/uniform && !access.isWritten);
    result.scatter(index, vector, b.unpack(words, result.elementType(), count));
  });
  return result;
}

void storeGlobal(LaneBuilder &b, const GlobalAccess &access,
                 const LaneTile &value) {
  Bases threads = value.layout.threads();
  Addresser addresser(b, access, value.type, threads);
  Bases vector = addresser.vectorBits(value.layout, access.align);
  llvm::MapVector<Value, SmallVector<std::pair<uint32_t, Address>>> byCondition;
  forEachVector(value.layout, vector, [&](uint32_t index) {
    Address address = addresser.at(index);
    byCondition[address.valid].emplace_back(index, address);
  });
  for (auto &[valid, pieces] : byCondition)
    b.when(b.both(valid, b.isFirstReplica(threads)), [&] {
      for (auto &[index, address] : pieces)
        b.storeWords(b.pack(value.gather(index, vector), value.elementType()),
                     b.offsetBy(address.pointer, address.offset),
                     (storageBits(value.type) << vector.size()) / 8);
    });
}

Value arriveAt(LaneBuilder &b, const GlobalAccess &counter, Value count) {
  Bases everyThread(llvm::Log2_32(b.config.block.threads()), 0);
  auto single = RankedTensorType::get({1}, b.getI32Type());
  Address address = Addresser(b, counter, single, everyThread).at(0);
  auto branch = scf::IfOp::create(b, b.getI1Type(),
                                  b.both(address.valid, b.isFirstThread()),
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, b.flag(false));

  b.setInsertionPointToStart(branch.thenBlock());
  Value others = b.with<arith::SubIOp>(count, 1);
  scf::YieldOp::create(
      b, LaneArriveOp::create(b, address.pointer, others).getResult());
  return branch.getResult(0);
}

void copyToShared(LaneBuilder &b, const GlobalAccess &access, SharedSlot slot,
                  unsigned bytes, Value enabled) {
  // Threads fill the buffer in order, so each reads what belongs at its place.
  RankedTensorType tile = slot.type.getTile();
  Layout layout = b.config.copyLayout(tile, bytes, layoutOf(tile).registers);
  ArrayRef<uint32_t> steps =
      ArrayRef(layout.registers)
          .drop_front(llvm::Log2_32(8 * bytes / storageBits(tile)));
  Bases offsets = offsetsOf(slot.type);
  auto byteOf = [&](uint32_t index) {
    return applyMap(offsets, index) * storageBits(tile) / 8;
  };
  auto issue = [&](Value wanted) {
    Addresser addresser(b, access, tile, layout.threads());
    Value start = b.offsetBy(
        slot.start, b.ofWarp(llvm::map_to_vector(layout.warps, byteOf)));
    for (uint32_t i = 0; i < 1u << steps.size(); ++i) {
      uint32_t index = applyMap(steps, i);
      Address source = addresser.at(index);
      LaneCopyOp::create(b, start, source.pointer, b.both(source.valid, wanted),
                         byteOf(index), source.offset, bytes);
    }
  };
  // With no branch around them, copies can go between a group's instructions.
  if (b.target.waitsAreInstructions || slot.isForGroups)
    issue(enabled);
  else
    b.when(enabled, [&] { issue(b.flag(true)); });
}

} // namespace mla
