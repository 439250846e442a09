//===- ControlFlow.cpp - Decode a kernel's blocks, branches and phis ------===//
//
// Blocks are ranked in topological order with each loop kept together, and a
// back edge ranks after its whole loop. Running the lowest rank first then
// makes diverged lanes meet again as early as they can.
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/LoopUtils.h"

using namespace llvm;
using namespace mla::sim;

namespace {
class ControlFlow {
public:
  ControlFlow(Function &function, Kernel &kernel, Decoder &d)
      : kernel(kernel), d(d), dominators(function), loops(dominators),
        reversePostOrder(&function) {
    rankBlocks(nullptr);
  }

  void decode();

private:
  struct Place {
    unsigned segment, rank, backEdgeRank;
  };

  void rankBlocks(Loop *loop);
  const Rows &rowsOfPhi(PHINode &phi);
  Edge decodeEdge(BasicBlock *target, std::optional<Row> condition);
  SmallVector<Edge, 2> decodeTerminator(Instruction &terminator);

  Kernel &kernel;
  Decoder &d;
  DominatorTree dominators;
  LoopInfo loops;
  ReversePostOrderTraversal<Function *> reversePostOrder;
  std::vector<BasicBlock *> order;
  DenseMap<BasicBlock *, Place> places;
  DenseMap<PHINode *, Rows> phis;
  unsigned nextRank = 0;
};
} // namespace

void ControlFlow::rankBlocks(Loop *loop) {
  for (BasicBlock *block : reversePostOrder) {
    Loop *inner = loops.getLoopFor(block);
    if (inner == loop) {
      places[block] = {unsigned(order.size()), nextRank, nextRank};
      ++nextRank;
      order.push_back(block);
    } else if (loops.isLoopHeader(block) && inner->getParentLoop() == loop) {
      rankBlocks(inner);
    }
  }
  if (loop)
    places[loop->getHeader()].backEdgeRank = nextRank++;
}

/// A vector crosses an edge packed into words.
const Rows &ControlFlow::rowsOfPhi(PHINode &phi) {
  auto [entry, isNew] = phis.try_emplace(&phi);
  Type *type = phi.getType();
  if (isNew)
    entry->second = d.newRows(
        type->isVectorTy() ? divideCeil(d.layout.getTypeSizeInBits(type), 32)
                           : d.numRows(type));
  return entry->second;
}

Edge ControlFlow::decodeEdge(BasicBlock *target, std::optional<Row> condition) {
  BasicBlock *source = d.current->getParent();
  Place place = places.at(target);
  bool isBackEdge = place.segment <= places.at(source).segment;
  Edge edge{condition,
            place.segment,
            isBackEdge ? place.backEdgeRank : place.rank,
            {}};
  DenseSet<Row> overwritten;
  for (PHINode &phi : target->phis()) {
    Value *value = phi.getIncomingValueForBlock(source);
    Rows rows = phi.getType()->isVectorTy() ? d.words(value) : d.rows(value);
    for (auto [to, from] : zip_equal(rowsOfPhi(phi), rows)) {
      if (to == from)
        continue;
      if (overwritten.contains(from))
        from = d.map([](uint32_t word) { return word; }, from)[0];
      edge.moves.push_back({to, from});
      overwritten.insert(to);
    }
  }
  return edge;
}

SmallVector<Edge, 2> ControlFlow::decodeTerminator(Instruction &terminator) {
  d.current = &terminator;
  SmallVector<Edge, 2> edges;
  if (auto *branch = dyn_cast<BranchInst>(&terminator)) {
    if (branch->isConditional())
      edges.push_back(decodeEdge(branch->getSuccessor(0),
                                 d.rows(branch->getCondition())[0]));
    edges.push_back(decodeEdge(branch->getSuccessor(edges.size()), {}));
  } else if (auto *choice = dyn_cast<SwitchInst>(&terminator)) {
    for (auto option : choice->cases())
      edges.push_back(decodeEdge(option.getCaseSuccessor(),
                                 allEqual(d, d.rows(choice->getCondition()),
                                          d.rows(option.getCaseValue()))));
    edges.push_back(decodeEdge(choice->getDefaultDest(), {}));
  } else if (!isa<ReturnInst>(terminator)) {
    d.decode(terminator);
  }
  return edges;
}

void ControlFlow::decode() {
  kernel.segments.resize(order.size());
  for (auto [block, segment] : zip_equal(order, kernel.segments)) {
    d.steps = &segment.steps;
    for (Instruction &instruction : *block) {
      d.current = &instruction;
      if (auto *phi = dyn_cast<PHINode>(&instruction))
        d.define(phi, phi->getType()->isVectorTy() ? d.result(rowsOfPhi(*phi))
                                                   : rowsOfPhi(*phi));
      else if (instruction.isTerminator())
        segment.edges = decodeTerminator(instruction);
      else
        d.decode(instruction);
      if (d.error)
        return;
    }
  }
}

static Intrinsic::ID minMaxOfReduction(Intrinsic::ID id) {
  StringRef name = Intrinsic::getBaseName(id);
  return name.contains("min") || name.contains("max")
             ? getMinMaxReductionIntrinsicOp(id)
             : Intrinsic::not_intrinsic;
}

/// Rewrites each llvm.vector.reduce.* as a chain of scalar instructions.
static void expandReductions(Function &function) {
  for (Instruction &instruction :
       make_early_inc_range(instructions(function))) {
    Intrinsic::ID id = intrinsicOf(instruction);
    if (!id || !Intrinsic::getBaseName(id).starts_with("llvm.vector.reduce."))
      continue;
    auto &call = cast<CallInst>(instruction);
    IRBuilder<> builder(&call);
    Value *vector = call.getArgOperand(call.arg_size() - 1);
    Value *total = call.arg_size() == 2 ? call.getArgOperand(0) : nullptr;
    for (unsigned i = 0; i < Decoder::numElements(vector->getType()); ++i) {
      Value *element = builder.CreateExtractElement(vector, i);
      if (!total)
        total = element;
      else if (Intrinsic::ID pick = minMaxOfReduction(id))
        total = builder.CreateBinaryIntrinsic(pick, total, element);
      else
        total = builder.CreateBinOp(
            Instruction::BinaryOps(getArithmeticReductionInstruction(id)),
            total, element);
    }
    call.replaceAllUsesWith(total);
    call.eraseFromParent();
  }
}

static bool isUsedIn(const Value &value, const Function &function) {
  return any_of(value.users(), [&](const User *user) {
    if (const auto *instruction = dyn_cast<Instruction>(user))
      return instruction->getFunction() == &function;
    return !isa<GlobalValue>(user) && isUsedIn(*user, function);
  });
}

/// Static variables come first. All those of no size name the dynamic part.
static uint64_t placeSharedVariables(Function &function,
                                     GlobalAddresses &globals) {
  const DataLayout &layout = function.getDataLayout();
  uint64_t end = 0;
  Align dynamicAlignment;
  SmallVector<GlobalVariable *> dynamic;
  for (GlobalVariable &variable : function.getParent()->globals()) {
    if (variable.getAddressSpace() != 3 || !isUsedIn(variable, function))
      continue;
    Align alignment = layout.getValueOrABITypeAlignment(
        variable.getAlign(), variable.getValueType());
    if (uint64_t size = layout.getTypeAllocSize(variable.getValueType())) {
      globals[&variable] = alignTo(end, alignment);
      end = globals[&variable] + size;
    } else {
      dynamic.push_back(&variable);
      dynamicAlignment = std::max(dynamicAlignment, alignment);
    }
  }
  end = alignTo(end, dynamicAlignment);
  for (GlobalVariable *variable : dynamic)
    globals[variable] = end;
  return end;
}

static void readThreadLimits(const Function &function, Kernel &kernel) {
  auto numbers = [&](StringRef attribute) {
    SmallVector<unsigned> all;
    for (StringRef text :
         split(function.getFnAttribute(attribute).getValueAsString(), ','))
      if (unsigned number = 0; to_integer(text.trim(), number))
        all.push_back(number);
    return all;
  };
  if (auto range = numbers("amdgpu-flat-work-group-size"); range.size() == 2)
    kernel.leastThreads = range[0], kernel.mostThreads = range[1];
  if (auto sizes = numbers("nvvm.maxntid"); !sizes.empty())
    kernel.mostThreads = product_of(sizes);
  if (auto sizes = numbers("nvvm.reqntid"); !sizes.empty())
    kernel.leastThreads = kernel.mostThreads = product_of(sizes);
  kernel.leastThreads = std::max(kernel.leastThreads, 1u);
  kernel.mostThreads = std::min(kernel.mostThreads, maxThreads);
}

Expected<Kernel> mla::sim::decodeKernel(Function &function, const Chip &chip,
                                        const GlobalAddresses &globals) {
  expandReductions(function);
  Kernel kernel;
  kernel.name = function.getName();
  kernel.chip = &chip;
  readThreadLimits(function, kernel);
  GlobalAddresses addresses = globals;
  kernel.staticSharedBytes = placeSharedVariables(function, addresses);

  Decoder d(kernel, function.getDataLayout(), std::move(addresses));
  std::vector<Step> prologue;
  d.steps = &prologue;
  d.current = &function.getEntryBlock().front();
  for (Argument &argument : function.args()) {
    Type *type = argument.getType();
    if (argument.hasByValAttr() && !chip.isAmd() &&
        d.layout.getTypeAllocSize(argument.getParamByValType()) ==
            TensorMap::parameterBytes) {
      d.define(&argument,
               {d.constant(kernel.numTensorMaps++ * TensorMap::parameterBytes),
                d.constant(tensorMapAperture)});
      continue;
    }
    if (!type->isSingleValueType() || d.layout.getTypeSizeInBits(type) > 64 ||
        argument.hasPointeeInMemoryValueAttr())
      return createStringError("kernel '" + kernel.name + "': argument " +
                               Twine(argument.getArgNo()) +
                               " does not fit in a 64-bit word");
    kernel.arguments.push_back(d.newRows(2));
    d.define(&argument, d.fromWords(kernel.arguments.back(), type));
  }
  ControlFlow(function, kernel, d).decode();
  if (d.error)
    return createStringError(*d.error);
  std::vector<Step> &entry = kernel.segments.front().steps;
  entry.insert(entry.begin(), prologue.begin(), prologue.end());
  allocateRows(kernel);
  return kernel;
}
