// A lane's loads, stores and copies through views.
//
// A tile moves in vectors, each wholly inside its view or not at all. Unless
// that is known to be enough, a loop then moves what is left in small units:
// the vector that the view's edge cuts, or all of them if the first column is
// not aligned. For most tiles that loop has no iterations.

#include "Lanes.h"

using namespace mlir;

namespace mla {

Value orZeroPage(LaneBuilder &b, Value valid, Value pointer, bool uniform) {
  if (matchPattern(valid, m_One()))
    return pointer;
  return LLVM::SelectOp::create(b, valid, pointer, b.zeroPage(uniform));
}

static Value isBelow(LaneBuilder &b, Value index, Value size) {
  return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, index, size);
}

namespace {
/// Where a run of elements is. `pointer + offset` may be used if `valid`.
struct Address {
  Value pointer, valid;
  uint32_t offset = 0;
  /// The run's first column, and whether the other indices are in the view.
  Value column, rowExists;
};

/// A byte, a half word or a word of each vector.
struct Unit {
  Value nth;
  unsigned bits;
};

/// Finds the addresses of a tile's elements. The work is shared by all the
/// pieces of a row that differ only by a constant.
class Addresser {
public:
  /// `threads` gives the part of an element's index that depends on the thread.
  Addresser(LaneBuilder &b, const GlobalAccess &access, RankedTensorType tile,
            ArrayRef<uint32_t> threads);

  /// The index bits that one access of a tile in `layout` covers.
  Bases vectorBits(const Layout &layout, unsigned mostBytes) const;
  bool staysInRow() const { return columnsFit; }
  /// Has `at` pass only whole, aligned vectors of `count` elements. Returns
  /// whether that can leave elements of the view out.
  bool useVectors(unsigned count);
  /// `index` is the part that depends on the register.
  Address at(uint32_t index);

  /// Whether `at` has left any elements of this tile out. All threads agree.
  Value hasLeftovers();
  /// Builds the loop over the units in which those are moved.
  ValueRange
  forEachUnit(ValueRange initial,
              function_ref<SmallVector<Value>(Unit, ValueRange)> body);
  /// It is valid only if it is in the view and `vector` is not.
  Address unitOf(const Address &vector, Unit unit);
  /// A word that holds the unit, or 0 if that is not valid.
  Value load(const Address &unit, unsigned unitBits);

private:
  Address step(Address from, unsigned dimension, Value index);

  LaneBuilder &b;
  const GlobalAccess &access;
  SmallVector<Value> sizes;
  unsigned bits;
  /// The elements along the view's last dimension: 1 if each is picked singly.
  uint32_t columns = 1;
  unsigned vectorLength = 1;
  /// A whole vector starts below this column.
  Value columnLimit;
  Value ownColumn;
  uint32_t ownColumnBits = 0;
  bool columnsFit = true;
  Address common;
  llvm::SmallDenseMap<uint32_t, Address> rows;
};
} // namespace

Addresser::Addresser(LaneBuilder &b, const GlobalAccess &access,
                     RankedTensorType tile, ArrayRef<uint32_t> threads)
    : b(b), access(access), sizes(access.sizes), bits(storageBits(tile)),
      columnLimit(access.sizes.back()), common{access.base, b.flag(true)} {
  auto isTileIndex = [](auto index) {
    return !std::holds_alternative<Value>(index);
  };
  bool gathers = llvm::any_of(access.indices, isTileIndex);
  if (tile.getRank() == 2 || !gathers)
    columns = tile.getShape().back();
  for (auto [dimension, index] :
       llvm::enumerate(ArrayRef(access.indices).drop_back(columns > 1)))
    if (const Value *scalar = std::get_if<Value>(&index))
      common = step(common, dimension, *scalar);
  // One select then does for what would be an AND for each row.
  if (auto *picked = llvm::find_if(access.indices, isTileIndex); gathers) {
    Value &size = sizes[picked - access.indices.begin()];
    size = b.createOrFold<arith::SelectOp>(
        std::exchange(common.valid, b.flag(true)), size, b.word(0));
  }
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
  Value inside = isBelow(b, index, sizes[dimension]), bytes;
  // Neighbours share an address. A sum that wraps is outside the view.
  if (auto sum = index.getDefiningOp<arith::AddIOp>();
      sum && columns == 1 && bits >= 8 && dimension == access.strides.size())
    if (int64_t ahead =
            getConstantIntValue(sum.getRhs()).value_or(0) * bits / 8;
        ahead > 0 && ahead < zeroPageBytes) {
      index = sum.getLhs();
      from.offset = ahead;
    }
  if (dimension < access.strides.size())
    bytes = b.createOrFold<arith::MulIOp>(wide(index),
                                          wide(access.strides[dimension]));
  else if (bits < 8)
    bytes = wide(b.with<arith::ShRSIOp>(index, 1));
  else
    bytes = b.createOrFold<arith::MulIOp>(wide(index), wide(b.word(bits / 8)));
  return {b.offsetBy(from.pointer, bytes), b.both(inside, from.valid),
          from.offset};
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
  Address address{row.pointer, row.valid, row.offset + constant * bits / 8};
  if (columnsFit)
    return address;
  address.column = columnAt(index);
  address.rowExists = row.valid;
  address.valid = b.both(row.valid, isBelow(b, address.column, columnLimit));
  return address;
}

/// Whether `value` is sure to be a multiple of `count`, a power of two.
static bool isMultiple(Value value, unsigned count, unsigned depth = 8) {
  if (std::optional<int64_t> known = getConstantIntValue(value))
    return *known % count == 0;
  if (!depth)
    return false;
  auto holds = [&](Value part) { return isMultiple(part, count, depth - 1); };
  if (scf::ForOp loop = scf::getForInductionVarOwner(value))
    return holds(loop.getLowerBound()) && holds(loop.getStep());
  Operation *op = value.getDefiningOp();
  if (isa_and_present<arith::MulIOp, arith::AndIOp>(op))
    return llvm::any_of(op->getOperands(), holds);
  if (isa_and_present<arith::AddIOp, arith::SubIOp, arith::MinSIOp,
                      arith::MaxSIOp, arith::MinUIOp, arith::MaxUIOp,
                      arith::SelectOp>(op))
    return llvm::all_of(op->getOperands().take_back(2), holds);
  auto shift = dyn_cast_if_present<arith::ShLIOp>(op);
  return shift &&
         (getConstantIntValue(shift.getRhs()) >= llvm::Log2_32(count) ||
          holds(shift.getLhs()));
}

bool Addresser::useVectors(unsigned count) {
  vectorLength = count;
  if (columnsFit || count == 1)
    return false;
  Value first = std::get<Value>(access.indices.back()),
        size = access.sizes.back();
  if (!isMultiple(size, count))
    columnLimit = b.mask(size, -count);
  if (!isMultiple(first, count))
    columnLimit = arith::SelectOp::create(
        b, isBelow(b, b.mask(first, count - 1), b.word(1)), columnLimit,
        b.word(0));
  return columnLimit != size;
}

Value Addresser::hasLeftovers() {
  Value size = access.sizes.back(),
        first = std::get<Value>(access.indices.back());
  Value reachesLimit =
      arith::CmpIOp::create(b, arith::CmpIPredicate::sgt, first,
                            b.with<arith::SubIOp>(columnLimit, columns));
  return b.both(isBelow(b, columnLimit, size), reachesLimit);
}

ValueRange Addresser::forEachUnit(
    ValueRange initial,
    function_ref<SmallVector<Value>(Unit, ValueRange)> body) {
  unsigned unitBits = std::clamp(bits, 8u, 32u);
  Value units = arith::SelectOp::create(
      b, hasLeftovers(), b.word(vectorLength * bits / unitBits), b.word(0));
  SmallVector<Value> state{b.word(0)};
  llvm::append_range(state, initial);
  auto test = [&](OpBuilder &inner, Location loc, ValueRange carried) {
    Value goesOn = arith::CmpIOp::create(inner, loc, arith::CmpIPredicate::ult,
                                         carried.front(), units);
    scf::ConditionOp::create(inner, loc, goesOn, carried);
  };
  auto move = [&](OpBuilder &inner, Location, ValueRange carried) {
    OpBuilder::InsertionGuard guard(b);
    b.restoreInsertionPoint(inner.saveInsertionPoint());
    SmallVector<Value> next{b.with<arith::AddIOp>(carried.front(), 1)};
    next.append(body({carried.front(), unitBits}, carried.drop_front()));
    scf::YieldOp::create(b, next);
  };
  // Later passes take an innermost scf.for to be where the time goes.
  return scf::WhileOp::create(b, ValueRange(state).getTypes(), state, test,
                              move)
      .getResults()
      .drop_front();
}

Address Addresser::unitOf(const Address &vector, Unit unit) {
  Value skipped = b.shiftLeft(
      unit.nth, int(llvm::Log2_32(unit.bits) - llvm::Log2_32(bits)));
  Value column = b.createOrFold<arith::AddIOp>(vector.column, skipped);
  Value isLeft = b.both(arith::CmpIOp::create(b, arith::CmpIPredicate::uge,
                                              vector.column, columnLimit),
                        isBelow(b, column, access.sizes.back()));
  Value bytes = b.with<arith::AddIOp>(
      b.with<arith::MulIOp>(unit.nth, unit.bits / 8), vector.offset);
  return {b.offsetBy(vector.pointer, bytes), b.both(vector.rowExists, isLeft),
          0, column};
}

Value Addresser::load(const Address &unit, unsigned unitBits) {
  Value word =
      b.loadWords(orZeroPage(b, unit.valid, unit.pointer, false), unitBits / 8)
          .front();
  if (bits >= 8)
    return word;
  // The edge can also cut a byte.
  Value isWhole =
      isBelow(b, b.with<arith::AddIOp>(unit.column, 1), access.sizes.back());
  return arith::SelectOp::create(b, isWhole, word, b.mask(word, 15));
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

/// Whether `unit` lies in a vector's `word`.
static Value isInWord(LaneBuilder &b, Unit unit, unsigned word) {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                               b.with<arith::DivUIOp>(unit.nth, 32 / unit.bits),
                               b.word(word));
}

/// The bit of its word at which `unit` starts.
static Value startOf(LaneBuilder &b, Unit unit) {
  return b.mask(b.with<arith::MulIOp>(unit.nth, unit.bits), 31);
}

/// Fills the leftovers into `words`, which hold each of `vectors` in turn.
static ValueRange loadLeftovers(LaneBuilder &b, Addresser &addresser,
                                ArrayRef<Address> vectors, ValueRange words) {
  size_t length = words.size() / vectors.size();
  return addresser.forEachUnit(words, [&](Unit unit, ValueRange before) {
    SmallVector<Value> after;
    for (const Address &vector : vectors) {
      Value placed = b.createOrFold<arith::ShLIOp>(
          addresser.load(addresser.unitOf(vector, unit), unit.bits),
          startOf(b, unit));
      for (unsigned word = 0; word < length; ++word)
        after.push_back(arith::OrIOp::create(
            b, before[after.size()],
            arith::SelectOp::create(b, isInWord(b, unit, word), placed,
                                    b.word(0))));
    }
    return after;
  });
}

static void storeLeftover(LaneBuilder &b, const Address &address, Unit unit,
                          ValueRange words) {
  Value chosen = words.front();
  for (unsigned word = 1; word < words.size(); ++word)
    chosen = arith::SelectOp::create(b, isInWord(b, unit, word), words[word],
                                     chosen);
  b.storeWords(b.createOrFold<arith::ShRUIOp>(chosen, startOf(b, unit)),
               address.pointer, unit.bits / 8);
}

LaneTile loadGlobal(LaneBuilder &b, const GlobalAccess &access,
                    Type resultType) {
  LaneTile result(resultType);
  Addresser addresser(b, access, result.type, result.layout.threads());
  Bases vector = addresser.vectorBits(
      result.layout, addresser.staysInRow() && b.target.loadAlignment == 1
                         ? 16
                         : access.align);
  unsigned count = 1u << vector.size();
  // Told that memory never changes, a back end can give an address that all
  // lanes share to its scalar unit, whose cache no fence reaches.
  bool uniform = !reachOf(result.layout.threads());
  bool leavesSome = addresser.useVectors(count);
  SmallVector<Address> addresses;
  SmallVector<Value> allWords;
  auto define = [&](uint32_t index, ValueRange words) {
    result.scatter(index, vector, b.unpack(words, result.elementType(), count));
  };
  forEachVector(result.layout, vector, [&](uint32_t index) {
    Address address = addresses.emplace_back(addresser.at(index));
    Value pointer = b.offsetBy(
        orZeroPage(b, address.valid, address.pointer, uniform), address.offset);
    SmallVector<Value> words =
        b.loadWords(pointer, count * storageBits(resultType) / 8,
                    std::max(access.align, storageBits(resultType) / 8),
                    /*invariant=*/uniform && !access.isWritten);
    define(index, words);
    allWords.append(words);
  });
  if (!leavesSome)
    return result;

  ValueRange filled = loadLeftovers(b, addresser, addresses, allWords);
  size_t length = filled.size() / addresses.size();
  forEachVector(result.layout, vector, [&](uint32_t index) {
    define(index, filled.take_front(length));
    filled = filled.drop_front(length);
  });
  return result;
}

void storeGlobal(LaneBuilder &b, const GlobalAccess &access,
                 const LaneTile &value) {
  Bases threads = value.layout.threads();
  Addresser addresser(b, access, value.type, threads);
  Bases vector = addresser.vectorBits(value.layout, access.align);
  bool leavesSome = addresser.useVectors(1u << vector.size());
  auto wordsAt = [&](uint32_t index) {
    return b.pack(value.gather(index, vector), value.elementType());
  };
  llvm::MapVector<Value, SmallVector<std::pair<uint32_t, Address>>> byCondition;
  forEachVector(value.layout, vector, [&](uint32_t index) {
    Address address = addresser.at(index);
    byCondition[address.valid].emplace_back(index, address);
  });
  for (auto &[valid, pieces] : byCondition)
    b.when(b.both(valid, b.isFirstReplica(threads)), [&] {
      for (auto &[index, address] : pieces)
        b.storeWords(wordsAt(index),
                     b.offsetBy(address.pointer, address.offset),
                     (storageBits(value.type) << vector.size()) / 8);
    });
  if (!leavesSome)
    return;

  addresser.forEachUnit({}, [&](Unit unit, ValueRange) {
    for (auto &[valid, pieces] : byCondition)
      for (auto &[index, address] : pieces) {
        Address left = addresser.unitOf(address, unit);
        b.when(b.both(left.valid, b.isFirstReplica(threads)),
               [&] { storeLeftover(b, left, unit, wordsAt(index)); });
      }
    return SmallVector<Value>();
  });
}

void prefetchGlobal(LaneBuilder &b, const GlobalAccess &access,
                    RankedTensorType tile) {
  Layout layout = b.config.prefetchLayout(tile);
  Addresser addresser(b, access, tile, layout.threads());
  forEachVector(layout, {}, [&](uint32_t index) {
    Address address = addresser.at(index);
    Value pointer = b.offsetBy(
        orZeroPage(b, address.valid, address.pointer, false), address.offset);
    LLVM::Prefetch::create(b, pointer, /*rw=*/0, /*hint=*/2, /*cache=*/1);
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
      b, LaneArriveOp::create(b, b.offsetBy(address.pointer, address.offset),
                              others)
             .getResult());
  return branch.getResult(0);
}

/// The copies of `sources` fill what they leave out with zeros, so they must
/// land before it is written. `places` are this lane's own in shared memory.
static void copyLeftovers(LaneBuilder &b, Addresser &addresser,
                          ArrayRef<Address> sources, ArrayRef<Value> places) {
  CommitOp::create(b);
  WaitOp::create(b, ValueRange(), 0, 0);
  addresser.forEachUnit({}, [&](Unit unit, ValueRange) {
    Value offset = b.with<arith::MulIOp>(unit.nth, unit.bits / 8);
    for (auto [source, place] : llvm::zip(sources, places)) {
      Address left = addresser.unitOf(source, unit);
      Value word = addresser.load(left, unit.bits);
      b.when(left.valid, [&] {
        b.storeWords(word, b.offsetBy(place, offset), unit.bits / 8);
      });
    }
    return SmallVector<Value>();
  });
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
    bool leavesSome = addresser.useVectors(8 * bytes / storageBits(tile));
    SmallVector<Address> sources;
    for (uint32_t i = 0; i < 1u << steps.size(); ++i) {
      uint32_t index = applyMap(steps, i);
      Address source = sources.emplace_back(addresser.at(index));
      LaneCopyOp::create(b, start, source.pointer, b.both(source.valid, wanted),
                         byteOf(index), source.offset, bytes);
    }
    if (!leavesSome)
      return;
    b.when(b.both(addresser.hasLeftovers(), wanted), [&] {
      Value own = b.offsetBy(
          start, b.ofThread(llvm::map_to_vector(layout.lanes, byteOf)));
      SmallVector<Value> places;
      for (uint32_t i = 0; i < sources.size(); ++i)
        places.push_back(b.offsetBy(own, byteOf(applyMap(steps, i))));
      copyLeftovers(b, addresser, sources, places);
    });
  };
  // With no branch around them, copies can go between a group's instructions.
  if (b.target.countedAccesses || slot.isForGroups)
    issue(enabled);
  else
    b.when(enabled, [&] { issue(b.flag(true)); });
}

} // namespace mla
