// Builds one lane's share of a tile program.

#ifndef MLA_PASSES_GPU_LANES_LANEBUILDER_H
#define MLA_PASSES_GPU_LANES_LANEBUILDER_H

#include "../Support.h"

namespace mla {

inline constexpr llvm::StringLiteral sharedMemoryName = "mla_shared";
inline constexpr llvm::StringLiteral zeroPageName = "mla_zeros";
/// The largest offset from the page of zeros at which an access may end.
inline constexpr unsigned zeroPageBytes = 4096;

/// One element in a lane's registers. An element of under 32 bits is a slot of
/// an i32, so handing it on costs nothing. A 16-bit float may also still be the
/// f32 that it is rounded from, until it is known what it shares a word with.
struct Element {
  mlir::Value value;
  unsigned slot = 0;
};

inline llvm::SmallVector<Element> elementsOf(mlir::ValueRange scalars) {
  return llvm::map_to_vector(
      scalars, [](mlir::Value scalar) { return Element{scalar}; });
}

inline llvm::SmallVector<mlir::Value>
valuesOf(llvm::ArrayRef<Element> elements) {
  return llvm::map_to_vector(elements,
                             [](Element element) { return element.value; });
}

/// The elements of a tile that one lane holds, by register number.
struct LaneTile {
  explicit LaneTile(mlir::Type tile)
      : type(llvm::cast<mlir::RankedTensorType>(tile)), layout(layoutOf(tile)),
        elements(layout.numRegisters()) {}

  /// `index` is an element's; only the bits that are in registers count.
  Element &at(uint32_t index) { return elements[layout.registerOf(index)]; }
  const Element &at(uint32_t index) const {
    return elements[layout.registerOf(index)];
  }
  mlir::Type elementType() const { return type.getElementType(); }

  /// The elements at `first` plus each combination of `bases`.
  llvm::SmallVector<Element> gather(uint32_t first,
                                    llvm::ArrayRef<uint32_t> bases) const;
  void scatter(uint32_t first, llvm::ArrayRef<uint32_t> bases,
               llvm::ArrayRef<Element> values);

  mlir::RankedTensorType type;
  Layout layout;
  llvm::SmallVector<Element> elements;
};

class LaneBuilder : public mlir::ImplicitLocOpBuilder {
public:
  LaneBuilder(mlir::func::FuncOp kernel, const GpuConfig &config);

  mlir::Value constant(mlir::TypedAttr value);
  mlir::Value word(uint32_t value) {
    return constant(getI32IntegerAttr(int32_t(value)));
  }
  mlir::Value real(float value) { return constant(getF32FloatAttr(value)); }
  mlir::Value flag(bool value) { return constant(getBoolAttr(value)); }

  template <typename Op>
  mlir::Value with(mlir::Value lhs, uint32_t rhs) {
    return createOrFold<Op>(lhs, word(rhs));
  }
  mlir::Value mask(mlir::Value value, uint32_t bits) {
    return with<mlir::arith::AndIOp>(value, bits);
  }
  /// Shifts right if `places` is negative.
  mlir::Value shiftLeft(mlir::Value value, int places);
  mlir::Value both(mlir::Value a, mlir::Value b) {
    return createOrFold<mlir::arith::AndIOp>(a, b);
  }
  mlir::Value reinterpret(mlir::Value value, mlir::Type type);
  mlir::Value vectorOf(mlir::ValueRange scalars);
  llvm::SmallVector<mlir::Value> scalarsOf(mlir::Value vector);

  /// `map` applied to the thread's number, or to its warp's.
  mlir::Value ofThread(llvm::ArrayRef<uint32_t> map) {
    return applyTo(threadId, map);
  }
  mlir::Value ofWarp(llvm::ArrayRef<uint32_t> map) {
    return applyTo(warpId, map);
  }
  /// Whether all the bits of the thread's number that `map` ignores are zero.
  mlir::Value isFirstReplica(llvm::ArrayRef<uint32_t> map);
  mlir::Value isFirstThread();

  /// The elements as they lie in memory. The last word may be partly unused.
  llvm::SmallVector<mlir::Value> pack(llvm::ArrayRef<Element> elements,
                                      mlir::Type type);
  llvm::SmallVector<Element> unpack(mlir::ValueRange words, mlir::Type type,
                                    unsigned count);

  /// Unless `uniform`, the address differs between lanes, so that it stays in
  /// the registers where it is used instead of being made again each time.
  mlir::Value zeroPage(bool uniform) { return uniform ? zeros : ownZeros; }
  mlir::Value offsetBy(mlir::Value pointer, mlir::Value bytes);
  mlir::Value offsetBy(mlir::Value pointer, uint32_t bytes);
  llvm::SmallVector<mlir::Value> loadWords(mlir::Value pointer, unsigned bytes,
                                           unsigned align = 16,
                                           bool invariant = false);
  void storeWords(mlir::ValueRange words, mlir::Value pointer, unsigned bytes);
  void when(mlir::Value condition, llvm::function_ref<void()> body);
  void inFirstWarp(llvm::function_ref<void()> body);
  /// One instruction that LLVM 22 has no intrinsic for, or none, to hide a
  /// value.
  mlir::Value assembly(mlir::Type result, llvm::StringRef text,
                       llvm::StringRef constraints, mlir::ValueRange operands,
                       bool hasSideEffects = true);

  /// That of the partition being built, if any. Its threads' numbers have the
  /// low bits of those in the block.
  GpuConfig config;
  const GpuTarget &target;

private:
  mlir::Value applyTo(mlir::Value number, llvm::ArrayRef<uint32_t> map);
  mlir::Value packBytes(llvm::ArrayRef<Element> bytes);
  mlir::Value packWord(llvm::ArrayRef<Element> elements, mlir::Type type);

  mlir::Block *entry;
  mlir::Value threadId, warpId, zeros, ownZeros;
  llvm::DenseMap<mlir::Attribute, mlir::Value> constants;
};

} // namespace mla

#endif // MLA_PASSES_GPU_LANES_LANEBUILDER_H
