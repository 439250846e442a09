// Checks that AMD machine code waits for each load before it uses the result.
//
// The chip has no interlock on a load's result. `s_waitcnt` stalls until at
// most a given number of operations are left on a counter, so where they finish
// in order it covers a load that has at least that many after it:
//
//   ds_read_b32 v0, v4
//   ds_read_b32 v1, v5
//   s_waitcnt lgkmcnt(1)      ; v0 has landed, and v1 has not
//
// For each load, a forward dataflow analysis finds the fewest later operations
// with which it can reach each instruction. This reads the emitted bytes and
// the rules of the CDNA 3 and 4 instruction sets, and shares nothing with the
// pass that placed the waits. The order of accesses to memory is the
// simulator's to check.

#include "AmdWaitCheck.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCAsmBackend.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCObjectFileInfo.h"
#include "llvm/MC/MCObjectWriter.h"
#include "llvm/MC/MCParser/MCAsmParser.h"
#include "llvm/MC/MCParser/MCTargetAsmParser.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/MCStreamer.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;

namespace {

enum Counter : uint8_t { Vmcnt, Lgkmcnt };

/// Operations finish in order only within VectorMemory and within Lds. A flat
/// one is on both counters.
enum class Queue : uint8_t { None, VectorMemory, Lds, ScalarMemory, Flat };

constexpr unsigned unlimited = ~0u;

struct MachineInstruction {
  MCInst inst;
  uint64_t address = 0;
  Queue queue = Queue::None;
  /// The most operations that it leaves on each counter.
  std::array<unsigned, 2> leaves = {unlimited, unlimited};
  SmallVector<size_t, 2> successors;
};

class WaitCheck {
public:
  explicit WaitCheck(const TargetMachine &machine)
      : machine(machine), opcodes(*machine.getMCInstrInfo()),
        registers(*machine.getMCRegisterInfo()) {}

  Error run(StringRef bytes);

private:
  Error disassemble(StringRef bytes);
  Error connect(size_t index);
  std::optional<uint64_t> branchTarget(size_t index) const;
  Error follow(size_t load, Counter counter) const;
  bool touches(const MachineInstruction &user, const BitVector &units,
               bool withResults) const;
  StringRef nameOf(size_t index) const {
    return opcodes.getName(code[index].inst.getOpcode());
  }
  std::string print(size_t index) const;

  const TargetMachine &machine;
  const MCInstrInfo &opcodes;
  const MCRegisterInfo &registers;
  std::vector<MachineInstruction> code;
};

} // namespace

/// LLVM does not install the target's headers, so opcodes go by their names.
static Queue queueOf(StringRef name, const MCInstrDesc &description) {
  StringRef family = name.split('_').first;
  // This includes the copies into LDS.
  if (is_contained({"GLOBAL", "SCRATCH", "BUFFER", "TBUFFER"}, family))
    return Queue::VectorMemory;
  if (family == "DS")
    return Queue::Lds;
  if (family == "FLAT")
    return Queue::Flat;
  if (family == "S" && (description.mayLoad() || name.starts_with("S_MEM")))
    return Queue::ScalarMemory;
  return Queue::None;
}

static std::array<unsigned, 2> countsLeftBy(StringRef name,
                                            const MCInst &inst) {
  // By the calling convention, a function waits for everything on entry.
  if (name.starts_with("S_SWAPPC"))
    return {0, 0};
  if (!name.starts_with("S_WAITCNT"))
    return {unlimited, unlimited};
  unsigned fields = inst.getOperand(0).getImm();
  unsigned vmcnt = (fields & 15) | (fields >> 14 & 3) << 4;
  unsigned lgkmcnt = fields >> 8 & 15;
  return {vmcnt == 63 ? unlimited : vmcnt, lgkmcnt == 15 ? unlimited : lgkmcnt};
}

Error WaitCheck::disassemble(StringRef bytes) {
  const MCSubtargetInfo &subtarget = *machine.getMCSubtargetInfo();
  MCContext context(machine.getTargetTriple(), machine.getMCAsmInfo(),
                    &registers, &subtarget);
  std::unique_ptr<MCDisassembler> disassembler(
      machine.getTarget().createMCDisassembler(subtarget, context));
  code.reserve(bytes.size() / 4);
  for (uint64_t address = 0, size = 0; address < bytes.size();
       address += size) {
    MachineInstruction &each = code.emplace_back();
    each.address = address;
    if (disassembler->getInstruction(
            each.inst, size, arrayRefFromStringRef(bytes.drop_front(address)),
            address, nulls()) != MCDisassembler::Success)
      return createStringError(formatv(
          "the machine code has no valid instruction at {0:x}", address));
    StringRef name = nameOf(code.size() - 1);
    each.queue = queueOf(name, opcodes.get(each.inst.getOpcode()));
    each.leaves = countsLeftBy(name, each.inst);
  }
  return Error::success();
}

std::optional<uint64_t> WaitCheck::branchTarget(size_t index) const {
  StringRef name = nameOf(index);
  if (name.starts_with("S_BRANCH") || name.starts_with("S_CBRANCH")) {
    int64_t words = SignExtend64<16>(code[index].inst.getOperand(0).getImm());
    return code[index].address + 4 + 4 * words;
  }
  // A branch beyond 128 KiB is s_getpc, s_add, s_addc and s_setpc. Any other
  // s_setpc leaves a function.
  if (name.starts_with("S_SETPC") && index >= 3 &&
      nameOf(index - 3).starts_with("S_GETPC") &&
      nameOf(index - 2).starts_with("S_ADD_U32")) {
    const MachineInstruction &sum = code[index - 2];
    if (const MCOperand &distance = sum.inst.getOperand(2); distance.isImm())
      return sum.address + SignExtend64<32>(distance.getImm());
  }
  return std::nullopt;
}

Error WaitCheck::connect(size_t index) {
  StringRef name = nameOf(index);
  if (!name.starts_with("S_BRANCH") && !name.starts_with("S_SETPC") &&
      !name.starts_with("S_ENDPGM") && index + 1 < code.size())
    code[index].successors.push_back(index + 1);
  std::optional<uint64_t> address = branchTarget(index);
  if (!address)
    return Error::success();
  auto target = partition_point(code, [&](const MachineInstruction &each) {
    return each.address < *address;
  });
  if (target == code.end() || target->address != *address)
    return createStringError("in the machine code, " + print(index) +
                             " leads to no instruction");
  code[index].successors.push_back(target - code.begin());
  return Error::success();
}

bool WaitCheck::touches(const MachineInstruction &user, const BitVector &units,
                        bool withResults) const {
  auto overlaps = [&](MCRegister reg) {
    return reg && any_of(registers.regunits(reg), [&](MCRegUnit unit) {
             return units[static_cast<unsigned>(unit)];
           });
  };
  const MCInstrDesc &description = opcodes.get(user.inst.getOpcode());
  return any_of(
             drop_begin(user.inst, withResults ? 0 : description.getNumDefs()),
             [&](const MCOperand &operand) {
               return operand.isReg() && overlaps(operand.getReg());
             }) ||
         any_of(description.implicit_uses(), overlaps) ||
         any_of(description.implicit_defs(), overlaps);
}

/// Follows each path from `load` until a wait on `counter` covers it.
Error WaitCheck::follow(size_t load, Counter counter) const {
  const MachineInstruction &origin = code[load];
  BitVector results(registers.getNumRegUnits());
  for (MCRegUnit unit : registers.regunits(origin.inst.getOperand(0).getReg()))
    results.set(static_cast<unsigned>(unit));
  bool inOrder =
      origin.queue == Queue::VectorMemory || origin.queue == Queue::Lds;

  DenseMap<size_t, unsigned> fewestLater;
  SmallVector<std::pair<size_t, unsigned>> worklist;
  auto leave = [&](const MachineInstruction &from, unsigned later) {
    for (size_t next : from.successors) {
      unsigned &fewest = fewestLater.try_emplace(next, unlimited).first->second;
      if (later < fewest)
        worklist.emplace_back(next, fewest = later);
    }
  };
  leave(origin, 0);
  while (!worklist.empty()) {
    auto [index, later] = worklist.pop_back_val();
    const MachineInstruction &user = code[index];
    if (user.leaves[counter] <= later)
      continue;
    // What finishes after the load may also overwrite its result.
    bool isBehind = inOrder && user.queue == origin.queue;
    if (touches(user, results, /*withResults=*/!isBehind))
      return createStringError(formatv(
          "LLVM's machine code uses a register before its wait: {0} can run "
          "before {1} has finished, and needs s_waitcnt {2}({3})",
          print(index), print(load), counter == Vmcnt ? "vmcnt" : "lgkmcnt",
          later));
    leave(user, later + isBehind);
  }
  return Error::success();
}

std::string WaitCheck::print(size_t index) const {
  std::unique_ptr<MCInstPrinter> printer(
      machine.getTarget().createMCInstPrinter(machine.getTargetTriple(), 0,
                                              *machine.getMCAsmInfo(), opcodes,
                                              registers));
  std::string text;
  raw_string_ostream stream(text);
  printer->printInst(&code[index].inst, code[index].address, "",
                     *machine.getMCSubtargetInfo(), stream);
  return formatv("'{0}' at {1:x}", StringRef(text).trim(), code[index].address);
}

Error WaitCheck::run(StringRef bytes) {
  if (Error error = disassemble(bytes))
    return error;
  for (size_t index : seq(code.size()))
    if (Error error = connect(index))
      return error;
  for (auto [index, each] : enumerate(code)) {
    if (opcodes.get(each.inst.getOpcode()).getNumDefs() == 0)
      continue;
    if (is_contained({Queue::VectorMemory, Queue::Flat}, each.queue))
      if (Error error = follow(index, Vmcnt))
        return error;
    if (is_contained({Queue::Lds, Queue::ScalarMemory, Queue::Flat},
                     each.queue))
      if (Error error = follow(index, Lgkmcnt))
        return error;
  }
  return Error::success();
}

Error mla::checkAmdWaits(const TargetMachine &machine, StringRef object) {
  auto file = object::ObjectFile::createELFObjectFile({object, "kernel"});
  if (!file)
    return file.takeError();
  for (const object::SectionRef &section : (*file)->sections()) {
    if (!section.isText())
      continue;
    Expected<StringRef> bytes = section.getContents();
    if (!bytes)
      return bytes.takeError();
    if (Error error = WaitCheck(machine).run(*bytes))
      return error;
  }
  return Error::success();
}

Error mla::checkAmdWaitsInAssembly(const TargetMachine &machine,
                                   StringRef assembly) {
  std::string messages;
  SourceMgr files;
  files.AddNewSourceBuffer(MemoryBuffer::getMemBufferCopy(assembly), SMLoc());
  files.setDiagHandler(
      [](const SMDiagnostic &diagnostic, void *messages) {
        raw_string_ostream stream(*static_cast<std::string *>(messages));
        diagnostic.print(nullptr, stream, /*ShowColors=*/false);
      },
      &messages);

  const Target &target = machine.getTarget();
  const MCSubtargetInfo &subtarget = *machine.getMCSubtargetInfo();
  const MCInstrInfo &opcodes = *machine.getMCInstrInfo();
  const MCTargetOptions &options = machine.Options.MCOptions;
  MCContext context(machine.getTargetTriple(), machine.getMCAsmInfo(),
                    machine.getMCRegisterInfo(), &subtarget, &files, &options);
  std::unique_ptr<MCObjectFileInfo> sections(
      target.createMCObjectFileInfo(context, /*PIC=*/true));
  context.setObjectFileInfo(sections.get());

  SmallString<0> object;
  raw_svector_ostream stream(object);
  std::unique_ptr<MCAsmBackend> backend(target.createMCAsmBackend(
      subtarget, *machine.getMCRegisterInfo(), options));
  std::unique_ptr<MCObjectWriter> writer = backend->createObjectWriter(stream);
  std::unique_ptr<MCStreamer> streamer(target.createMCObjectStreamer(
      machine.getTargetTriple(), context, std::move(backend), std::move(writer),
      std::unique_ptr<MCCodeEmitter>(
          target.createMCCodeEmitter(opcodes, context)),
      subtarget));
  std::unique_ptr<MCAsmParser> parser(
      createMCAsmParser(files, context, *streamer, *machine.getMCAsmInfo()));
  std::unique_ptr<MCTargetAsmParser> instructions(
      target.createMCAsmParser(subtarget, *parser, opcodes, options));
  parser->setTargetParser(*instructions);
  if (parser->Run(/*NoInitialTextSection=*/false))
    return createStringError("LLVM's assembly is invalid: " +
                             StringRef(messages).rtrim());
  return checkAmdWaits(machine, object);
}
