//===- Decoder.h - Turn a kernel's LLVM instructions into steps -----------===//

#ifndef MLA_SIMULATOR_DECODER_H
#define MLA_SIMULATOR_DECODER_H

#include "Machine.h"
#include "Numbers.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/DataLayout.h"
#include "llvm/IR/Instructions.h"

#include <cstring>

namespace mla::sim {

using RowRange = llvm::ArrayRef<Row>;
using GlobalAddresses = llvm::DenseMap<const llvm::GlobalValue *, uint64_t>;

/// The rows of an instruction's result, or nothing if it is not one of those
/// that the function handles.
using Decoded = std::optional<Rows>;

/// The rows that one element of so many bits takes.
constexpr unsigned rowsFor(unsigned bits) {
  return bits > 64 && bits <= 128 ? 4 : (bits + 31) / 32;
}

template <typename... Ranges>
Rows chain(const Ranges &...ranges) {
  Rows rows;
  (llvm::append_range(rows, RowRange(ranges)), ...);
  return rows;
}

class Decoder {
public:
  Decoder(Kernel &kernel, const llvm::DataLayout &layout,
          GlobalAddresses globals)
      : chip(*kernel.chip), layout(layout), kernel(kernel),
        globals(std::move(globals)) {}

  /// Appends the instruction's steps to `steps`.
  void decode(llvm::Instruction &instruction);
  /// Refuses the kernel because of the current instruction.
  Rows reject(const llvm::Twine &message);

  unsigned elementBits(llvm::Type *type) const;
  static unsigned numElements(llvm::Type *type);
  unsigned numRows(llvm::Type *type) const;

  void define(const llvm::Value *value, Rows rows);
  Rows rows(llvm::Value *value);
  /// A scalar's or a vector's bits, packed into 32-bit words as in memory.
  Rows words(llvm::Value *value);
  Rows fromWords(RowRange words, llvm::Type *type);
  // The same for the current instruction's operands and result.
  Rows operand(unsigned i) { return rows(current->getOperand(i)); }
  Rows operandWords(unsigned i) { return words(current->getOperand(i)); }
  Rows result(RowRange words) { return fromWords(words, current->getType()); }
  /// An operand that has to be a constant.
  int64_t immediate(unsigned i);

  Rows newRows(unsigned count);
  Row constant(uint32_t value);
  Rows constant(const llvm::APInt &value);
  /// Reads the elements' bits as `count` elements of another width, with zeros
  /// beyond the end.
  Rows repack(RowRange rows, unsigned fromBits, unsigned toBits,
              unsigned count);

  /// Adds a step that only computes its results.
  Rows compute(unsigned numOuts, RowRange ins, std::function<void(Wave &)> run);
  /// Adds a step that has an effect or that may fail.
  Rows perform(unsigned numOuts, RowRange ins, std::function<void(Wave &)> run);

  /// Applies `function` to each element in each lane. Its parameter and result
  /// types say how many rows an element has. An argument of a single element
  /// serves all elements of the others.
  template <typename Function, typename... Ranges>
  Rows map(Function function, const Ranges &...arguments) {
    return mapElements(function, std::index_sequence_for<Ranges...>(),
                       {RowRange(arguments)...});
  }

  /// Makes it an error to use `rows` before a wait has covered the wgmma that
  /// was just added, except in another wgmma.
  void markAwaited(RowRange rows);

  /// Reserves bytes in each lane's private memory and returns their address.
  uint64_t allocatePrivate(uint64_t bytes, llvm::Align alignment);

  const Chip &chip;
  const llvm::DataLayout &layout;
  std::vector<Step> *steps = nullptr;
  llvm::Instruction *current = nullptr;
  std::optional<std::string> error;

private:
  /// `width` bits of a row, from bit `from`, that go to bit `to` of another.
  struct Field {
    Row row;
    uint8_t from, width, to;
  };

  template <typename T>
  struct Column {
    static constexpr unsigned size = rowsFor(sizeof(T) * 8);
    std::array<const uint32_t *, size> rows;

    Column(const Wave &wave, unsigned first) {
      for (unsigned i = 0; i < size; ++i)
        rows[i] = wave.in(first + i);
    }
    T operator[](size_t lane) const {
      using Bits = std::conditional_t<
          size == 1, uint32_t,
          std::conditional_t<size == 2, uint64_t, unsigned __int128>>;
      Bits bits = 0;
      for (unsigned i = 0; i < size; ++i)
        bits |= Bits(rows[i][lane]) << 32 * i;
      return llvm::bit_cast<T>(bits);
    }
  };

  template <typename Function, size_t... Is>
  Rows mapElements(Function function, std::index_sequence<Is...>,
                   llvm::ArrayRef<RowRange> arguments);
  Rows emitPerElement(unsigned numOuts, llvm::ArrayRef<RowRange> arguments,
                      llvm::ArrayRef<unsigned> sizes,
                      const std::function<void(Wave &)> &run);
  Rows constantRows(llvm::Constant *value);
  Decoded dispatch(llvm::Instruction &instruction);
  Row gather(llvm::ArrayRef<Field> fields);
  void checkAwaited(RowRange ins);

  Kernel &kernel;
  GlobalAddresses globals;
  llvm::DenseMap<const llvm::Value *, Rows> values;
  llvm::DenseMap<uint64_t, Row> constants;
  /// Rows that were cut out of another. Packing them again goes to the source,
  /// so bytes that are loaded and passed on are never unpacked.
  llvm::DenseMap<Row, Field> origins;
  /// For each result of a wgmma, a row that holds the time of its issue.
  llvm::DenseMap<Row, Row> issueTimes;
  /// The last of those rows to be checked, and in which basic block.
  std::pair<Row, const llvm::BasicBlock *> lastAwaited = {};
};

template <typename Function, size_t... Is>
Rows Decoder::mapElements(Function function, std::index_sequence<Is...>,
                          llvm::ArrayRef<RowRange> arguments) {
  using Traits = llvm::function_traits<Function>;
  using Returned = typename Traits::result_t;
  using Result =
      std::conditional_t<std::is_same_v<Returned, bool>, uint32_t, Returned>;
  static constexpr unsigned numOuts = Column<Result>::size;
  static constexpr std::array<unsigned, sizeof...(Is)> sizes = {
      Column<typename Traits::template arg_t<Is>>::size...};
  return emitPerElement(numOuts, arguments, sizes, [function](Wave &wave) {
    auto firstRow = [](size_t argument) {
      unsigned first = 0;
      for (size_t i = 0; i < argument; ++i)
        first += sizes[i];
      return first;
    };
    std::tuple columns{
        Column<typename Traits::template arg_t<Is>>(wave, firstRow(Is))...};
    // A fixed trip count and a local result let the host vectorise this.
    constexpr size_t batch = 32;
    for (size_t base = 0; base < wave.lanes; base += batch) {
      std::array<std::array<uint32_t, batch>, numOuts> results;
      for (size_t lane = 0; lane < batch; ++lane) {
        Result result = function(std::get<Is>(columns)[base + lane]...);
        auto words = llvm::bit_cast<std::array<uint32_t, numOuts>>(result);
        for (unsigned i = 0; i < numOuts; ++i)
          results[i][lane] = words[i];
      }
      for (unsigned i = 0; i < numOuts; ++i)
        std::memcpy(wave.out(i) + base, &results[i], sizeof(results[i]));
    }
  });
}

/// Decodes a whole kernel. `globals` lacks the variables in shared memory.
llvm::Expected<Kernel> decodeKernel(llvm::Function &function, const Chip &chip,
                                    const GlobalAddresses &globals);

// One function for each family of instructions.
Decoded decodeValueOp(Decoder &d, llvm::Instruction &instruction);
Decoded decodeIntegerOp(Decoder &d, llvm::Instruction &instruction);
Decoded decodeFloatOp(Decoder &d, llvm::Instruction &instruction);
Decoded decodeMemoryOp(Decoder &d, llvm::Instruction &instruction);
Decoded decodeAmdOp(Decoder &d, llvm::CallInst &call);
Decoded decodeAmdMemoryOp(Decoder &d, llvm::CallInst &call);
Decoded decodeMfma(Decoder &d, llvm::CallInst &call);
Decoded decodeNvidiaOp(Decoder &d, llvm::CallInst &call);
Decoded decodeNvidiaMemoryOp(Decoder &d, llvm::CallInst &call);
Decoded decodeMma(Decoder &d, llvm::CallInst &call);
Decoded decodeWgmma(Decoder &d, llvm::CallInst &call);
Decoded decodeMbarrierOp(Decoder &d, llvm::CallInst &call);

// What the families share.

/// The intrinsic that an instruction calls, if any.
llvm::Intrinsic::ID intrinsicOf(const llvm::Instruction &instruction);
/// The text of an inline assembly call with no white space, or else nothing.
std::string assemblyOf(const llvm::CallInst &call);

/// Truncates or extends integers.
Rows resize(Decoder &d, RowRange rows, unsigned fromBits, unsigned toBits,
            bool isSigned);
Rows select(Decoder &d, Row condition, RowRange ifTrue, RowRange ifFalse);
Row allEqual(Decoder &d, RowRange left, RowRange right);

Format formatOf(llvm::Type *type);
/// Converts elements to and from f32.
Rows widen(Decoder &d, RowRange rows, Format format);
Rows narrow(Decoder &d, RowRange rows, Format format);
/// Applies a function to the current instruction's first operand.
Rows applyToFloats(Decoder &d, double (*function)(double),
                   bool flushDenormals = false);
Rows fusedMultiplyAdd(Decoder &d, llvm::Type *type);

/// A step whose result depends only on the thread's place in the launch.
Rows threadValue(Decoder &d, uint32_t (*value)(const Wave &, unsigned lane));
Rows blockId(Decoder &d, unsigned axis);
Rows threadId(Decoder &d);
Rows yield(Decoder &d);

Space spaceOf(Decoder &d, llvm::Type *pointer);
/// The two rows of a pointer operand that `Wave::readAddresses` takes.
Rows addressRows(Decoder &d, llvm::Value *pointer);

/// Refuses the current instruction on AMD's older chip.
void requireGfx950(Decoder &d);
/// What an AMD instruction means by a format: gfx942's 8-bit ones are "fnuz".
Format formatOn(const Chip &chip, Format format);
/// Accesses `bytes` through an AMD buffer descriptor. `place` holds the rows of
/// the descriptor, the checked offset and the scalar offset.
Rows accessBuffer(Decoder &d, Action action, RowRange place, unsigned bytes,
                  RowRange words = {});

} // namespace mla::sim

#endif // MLA_SIMULATOR_DECODER_H
