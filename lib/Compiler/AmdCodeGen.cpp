// LLVM's code generator for AMD, steered around the faults of version 22. The
// numbers are those of the pull requests to llvm-project about them.

#include "AmdCodeGen.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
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

/// The most copies, over all paths to `wait`, among the operations that it is
/// meant to leave in flight.
static unsigned copiesLeftBy(const MachineInstr &wait) {
  using Position = MachineBasicBlock::const_reverse_instr_iterator;
  struct Path {
    const MachineBasicBlock *block;
    Position position;
    unsigned operations, copies;
  };
  unsigned count = lgkmcntOf(wait), most = 0;
  SmallVector<Path> paths{
      {wait.getParent(), std::next(wait.getReverseIterator()), 0, 0}};
  DenseSet<std::tuple<const MachineBasicBlock *, unsigned, unsigned>> seen;
  while (!paths.empty()) {
    auto [block, position, operations, copies] = paths.pop_back_val();
    for (; position != block->instr_rend() && operations < count &&
           lgkmcntOf(*position) != 0;
         ++position) {
      StringRef name = nameOf(*position);
      bool isCopy = name.starts_with("GLOBAL_LOAD_LDS");
      copies += isCopy;
      operations += isCopy || name.starts_with("DS_");
    }
    most = std::max(most, copies);
    if (position == block->instr_rend() && operations < count)
      for (const MachineBasicBlock *earlier : block->predecessors())
        if (seen.insert({earlier, operations, copies}).second)
          paths.push_back(
              {earlier, earlier->instr_rbegin(), operations, copies});
  }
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
  if (name == "si-insert-waitcnts")
    PassManager::add(new CorrectWaitCounts);
}

std::unique_ptr<legacy::PassManager>
mla::createAmdCodeGenerator(const Module &module) {
  return std::make_unique<AmdCodeGenerator>(module);
}
