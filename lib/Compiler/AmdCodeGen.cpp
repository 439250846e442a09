// LLVM's code generator for AMD, steered around the faults of version 22. The
// numbers are those of the pull requests to llvm-project about them.

#include "AmdCodeGen.h"
#include "SinkConstants.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSchedule.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/PassInfo.h"

using namespace llvm;

namespace {

/// LLVM counts a copy into LDS on lgkmcnt, and the chip does not (#179305):
///
///   ds_bpermute_b32 v2, v0, v1
///   global_load_lds_dwordx4 v[4:5], off
///   s_waitcnt lgkmcnt(1)      ; meant for v2, but waits for nothing
///
/// By lgkmcnt(n), LLVM means all but the last n of what it counts. Taking the
/// copies among those off n says that to the chip, and adds no instruction.
struct CorrectWaitCounts : MachineFunctionPass {
  static inline char id = 0;
  CorrectWaitCounts() : MachineFunctionPass(id) {}
  StringRef getPassName() const override { return "Correct wait counts"; }
  bool runOnMachineFunction(MachineFunction &function) override;
};

/// An MFMA's sums are forwarded only to another of the same kind, but LLVM
/// leaves no wait states before any that adds to them (#218363). This leaves
/// those of a partial overlap: the first one's passes, and two more.
struct SeparateMfmaKinds : MachineFunctionPass {
  static inline char id = 0;
  SeparateMfmaKinds() : MachineFunctionPass(id) {}
  StringRef getPassName() const override { return "Separate MFMA kinds"; }
  bool runOnMachineFunction(MachineFunction &function) override;
};

class AmdCodeGenerator : public legacy::PassManager {
public:
  explicit AmdCodeGenerator(const Module &module);
  void add(Pass *pass) override;

private:
  SmallVector<StringRef> leftOut;
};

} // namespace

static constexpr unsigned lgkmcntShift = 8, maxLgkmcnt = 15;

static StringRef nameOf(const MachineInstr &instruction) {
  return instruction.getMF()->getSubtarget().getInstrInfo()->getName(
      instruction.getOpcode());
}

/// The largest count waits for nothing, as every other instruction does.
static unsigned lgkmcntOf(const MachineInstr &instruction) {
  if (nameOf(instruction) != "S_WAITCNT")
    return maxLgkmcnt;
  return instruction.getOperand(0).getImm() >> lgkmcntShift & maxLgkmcnt;
}

/// Walks each path that leads to `start` backwards, with a state of its own,
/// until `step` returns false. A loop must reach finitely many states.
template <typename State>
static void walkBack(const MachineInstr &start, State initial,
                     function_ref<bool(State &, const MachineInstr &)> step) {
  struct Path {
    const MachineBasicBlock *block;
    MachineBasicBlock::const_reverse_instr_iterator position;
    State state;
  };
  SmallVector<Path> paths{
      {start.getParent(), std::next(start.getReverseIterator()), initial}};
  DenseSet<std::pair<const MachineBasicBlock *, State>> seen;
  while (!paths.empty()) {
    auto [block, position, state] = paths.pop_back_val();
    while (position != block->instr_rend() && step(state, *position))
      ++position;
    if (position != block->instr_rend())
      continue;
    for (const MachineBasicBlock *earlier : block->predecessors())
      if (seen.insert({earlier, state}).second)
        paths.push_back({earlier, earlier->instr_rbegin(), state});
  }
}

/// The most copies, over all paths to `wait`, among the operations that it is
/// meant to leave in flight.
static unsigned copiesLeftBy(const MachineInstr &wait) {
  unsigned count = lgkmcntOf(wait), most = 0;
  using Counts = std::pair<unsigned, unsigned>;
  walkBack<Counts>(wait, {}, [&](Counts &counts, const MachineInstr &earlier) {
    auto &[accesses, copies] = counts;
    if (accesses + copies == count || lgkmcntOf(earlier) == 0)
      return false;
    accesses += nameOf(earlier).starts_with("DS_");
    copies += nameOf(earlier).starts_with("GLOBAL_LOAD_LDS");
    most = std::max(most, copies);
    return true;
  });
  return most;
}

bool CorrectWaitCounts::runOnMachineFunction(MachineFunction &function) {
  for (MachineBasicBlock &block : function)
    for (MachineInstr &instruction : block.instrs())
      if (lgkmcntOf(instruction) != maxLgkmcnt) {
        MachineOperand &fields = instruction.getOperand(0);
        fields.setImm(fields.getImm() -
                      (copiesLeftBy(instruction) << lgkmcntShift));
      }
  return true;
}

/// The name without the suffixes for its registers, or "" if it is no MFMA.
static StringRef mfmaKindOf(const MachineInstr &instruction) {
  StringRef name = nameOf(instruction);
  return name.starts_with("V_MFMA_") ? name.take_until(isLower) : "";
}

static unsigned waitStatesOf(const MachineInstr &instruction) {
  if (nameOf(instruction) == "S_NOP")
    return instruction.getOperand(0).getImm() + 1;
  return !instruction.isMetaInstruction() && !instruction.isBundle() &&
         !instruction.isInlineAsm();
}

static unsigned waitStatesMissing(const MachineInstr &mfma,
                                  const TargetSchedModel &model) {
  constexpr unsigned extra = 2, mostPasses = 16;
  const MachineOperand &sums = mfma.getOperand(3);
  if (!sums.isReg())
    return 0;
  const TargetRegisterInfo *registers =
      mfma.getMF()->getSubtarget().getRegisterInfo();
  StringRef kind = mfmaKindOf(mfma);
  unsigned missing = 0;
  walkBack<unsigned>(
      mfma, 0, [&](unsigned &since, const MachineInstr &earlier) {
        if (StringRef other = mfmaKindOf(earlier);
            !other.empty() && other != kind &&
            earlier.modifiesRegister(sums.getReg(), registers)) {
          unsigned needed = model.computeInstrLatency(&earlier) + extra;
          missing = std::max(missing, needed - std::min(needed, since));
        }
        since += waitStatesOf(earlier);
        return since < mostPasses + extra;
      });
  return missing;
}

bool SeparateMfmaKinds::runOnMachineFunction(MachineFunction &function) {
  TargetSchedModel model;
  model.init(&function.getSubtarget());
  for (MachineBasicBlock &block : function)
    for (MachineInstr &instruction : block)
      if (!mfmaKindOf(instruction).empty())
        model.getInstrInfo()->insertNoops(
            block, instruction, waitStatesMissing(instruction, model));
  return true;
}

/// The matcher for v_perm takes the sign bytes of an arithmetic shift by whole
/// bytes for zeros (#198708). So the shift is made a logical one, whose sign is
/// then extended by (x ^ sign) - sign.
void mla::prepareForAmd(Function &function) {
  using namespace PatternMatch;
  for (Instruction &shift : make_early_inc_range(instructions(function))) {
    Value *value = nullptr;
    const APInt *distance = nullptr;
    if (!match(&shift, m_AShr(m_Value(value), m_APInt(distance))) ||
        distance->urem(8) != 0)
      continue;
    IRBuilder<> builder(&shift);
    Constant *sign = ConstantInt::get(
        shift.getType(),
        APInt::getSignMask(distance->getBitWidth()).lshr(*distance));
    Value *logical = builder.CreateLShr(value, *distance);
    shift.replaceAllUsesWith(
        builder.CreateSub(builder.CreateXor(logical, sign), sign));
    shift.eraseFromParent();
  }
}

AmdCodeGenerator::AmdCodeGenerator(const Module &module) {
  // Once a DPP move is folded into its user, the operands can be commuted
  // (#218393), and a reversed subtraction or shift permutes the wrong one
  // (#216835).
  leftOut.push_back("gcn-dpp-combine");
  // Two selections of a byte or a half can be merged wrongly (#218512).
  leftOut.push_back("si-peephole-sdwa");
  // The scaled MFMA is not marked convergent, so it could sink into a branch
  // that only some lanes take (#178627).
  if (any_of(module, [](const Function &callee) {
        return callee.getName().starts_with("llvm.amdgcn.mfma.scale.");
      }))
    leftOut.push_back("machine-sink");
}

void AmdCodeGenerator::add(Pass *pass) {
  const PassInfo *info = Pass::lookupPassInfo(pass->getPassID());
  StringRef name = info ? info->getPassArgument() : "";
  if (is_contained(leftOut, name)) {
    delete pass;
    return;
  }
  PassManager::add(pass);
  if (name == "si-shrink-instructions")
    PassManager::add(mla::createSinkConstants());
  if (name == "si-insert-waitcnts")
    PassManager::add(new CorrectWaitCounts);
  if (name == "post-RA-hazard-rec")
    PassManager::add(new SeparateMfmaKinds);
}

std::unique_ptr<legacy::PassManager>
mla::createAmdCodeGenerator(const Module &module) {
  return std::make_unique<AmdCodeGenerator>(module);
}
