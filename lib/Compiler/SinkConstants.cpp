// LLVM hoists constants out of every loop. A kernel's outer loop seldom runs
// twice, so that only delays its first loads. This moves each constant down to
// its uses again, though not into an innermost loop.

#include "SinkConstants.h"

#include "llvm/CodeGen/MachineDominators.h"
#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/MachineLoopInfo.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"

using namespace llvm;

namespace {
struct SinkConstants : MachineFunctionPass {
  static inline char id = 0;
  SinkConstants() : MachineFunctionPass(id) {}
  StringRef getPassName() const override { return "Sink constants"; }
  bool runOnMachineFunction(MachineFunction &function) override;
};
} // namespace

/// Only scalar ones count: a vector instruction depends on the active lanes.
static bool isConstant(const MachineInstr &instruction) {
  const MachineRegisterInfo &registers = instruction.getMF()->getRegInfo();
  if (instruction.isRegSequence())
    return all_of(instruction.all_uses(), [&](const MachineOperand &part) {
      const MachineInstr *source = registers.getVRegDef(part.getReg());
      return source && isConstant(*source);
    });
  return instruction.isMoveImmediate() && instruction.getNumOperands() == 2 &&
         instruction.getOperand(0).getReg().isVirtual() &&
         instruction.getOperand(1).isImm();
}

/// The last block outside innermost loops that comes before all uses, if any.
static MachineBasicBlock *findHome(Register constant,
                                   const MachineRegisterInfo &registers,
                                   const MachineDominatorTree &dominators,
                                   const MachineLoopInfo &loops) {
  MachineBasicBlock *home = nullptr;
  for (MachineOperand &use : registers.use_nodbg_operands(constant)) {
    MachineInstr &user = *use.getParent();
    MachineBasicBlock *block =
        user.isPHI() ? user.getOperand(use.getOperandNo() + 1).getMBB()
                     : user.getParent();
    home = home ? dominators.findNearestCommonDominator(home, block) : block;
  }
  while (home && loops.getLoopFor(home) &&
         loops.getLoopFor(home)->isInnermost())
    home = dominators.getNode(home)->getIDom()->getBlock();
  return home;
}

bool SinkConstants::runOnMachineFunction(MachineFunction &function) {
  if (!function.getRegInfo().isSSA())
    return false;
  MachineDominatorTree dominators(function);
  MachineLoopInfo loops(dominators);
  SmallVector<MachineInstr *> constants;
  for (MachineBasicBlock &block : function)
    for (MachineInstr &instruction : make_filter_range(block, isConstant))
      constants.push_back(&instruction);
  for (MachineInstr *constant : reverse(constants)) {
    Register result = constant->getOperand(0).getReg();
    MachineBasicBlock *home =
        findHome(result, function.getRegInfo(), dominators, loops);
    if (!home || !dominators.properlyDominates(constant->getParent(), home))
      continue;
    auto point = home->getFirstNonPHI();
    while (point != home->getFirstTerminator() &&
           !point->readsVirtualRegister(result))
      ++point;
    home->splice(point, constant->getParent(), constant);
  }
  return true;
}

Pass *mla::createSinkConstants() { return new SinkConstants; }
