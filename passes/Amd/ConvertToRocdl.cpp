// Lowers one lane's program for AMD GPUs.
//
// Left to itself, the back end waits for every copy in flight before any access
// to LDS, and at every fence. So barriers are bare, the waits are ours, and
// alias scopes say that copies never touch what is being read.

#include "../Gpu/LastLowering.h"
#include "SteerAmd.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_CONVERTTOROCDLPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

static constexpr unsigned maxVmcnt = 63, maxLgkmcnt = 15;
/// What may cross a sched_barrier: scalar, vector, matrix and transcendental
/// ALU.
static constexpr unsigned allButMemory = 0x40f;
/// Among a copy's cache policy bits.
static constexpr unsigned nontemporalBit = 2;

/// s_waitcnt: vmcnt in bits 0-3 and 14-15, expcnt in 4-6, lgkmcnt in 8-11.
static void waitUntil(LaneBuilder &b, unsigned vmcnt, unsigned lgkmcnt) {
  ROCDL::SWaitcntOp::create(b, (vmcnt & 15) | 7 << 4 | lgkmcnt << 8 |
                                   vmcnt >> 4 << 14);
}

static Value readLane(LaneBuilder &b, Value value, Value lane) {
  return ROCDL::DsBpermuteOp::create(b, b.getI32Type(), b.shiftLeft(lane, 2),
                                     value);
}

static Lowered lowerExchange(LaneBuilder &b, ExchangeOp op) {
  Value own = op.getValue();
  Type word = own.getType();
  unsigned distance = op.getDistance();
  if (distance & b.target.swappingLanes)
    return callIntrinsic(b,
                         distance == 16 ? "llvm.amdgcn.permlane16.swap"
                                        : "llvm.amdgcn.permlane32.swap",
                         {word, word},
                         {own, own, b.flag(false), b.flag(false)});
  if (distance == 32) {
    Value thread = ROCDL::ThreadIdXOp::create(b, word);
    return SmallVector{
        own, readLane(b, own, b.mask(b.with<arith::XOrIOp>(thread, 32), 63))};
  }
  // DPP: two permutations of a quad, and a rotation by half a row of 16.
  if (unsigned control = distance == 1   ? 0xb1
                         : distance == 2 ? 0x4e
                         : distance == 8 ? 0x128
                                         : 0)
    return SmallVector<Value>{
        own, ROCDL::DPPUpdateOp::create(b, word, b.word(0), own, control, 15,
                                        15, true)};
  return SmallVector<Value>{
      own,
      ROCDL::DsSwizzleOp::create(b, word, own, b.word(distance << 10 | 0x1f))};
}

static Lowered lowerMma(LaneBuilder &b, MmaOp op) {
  const MatrixInstruction &instruction =
      *b.target.findMatrixInstruction(op.getInstruction());
  bool isNarrow = instruction.operandsInWord() > 2,
       scales = isNarrow && !instruction.takesIntegers;
  auto operand = [&](ValueRange words) {
    Value vector = b.vectorOf(words);
    if (isNarrow)
      return scales ? vector : b.reinterpret(vector, b.getI64Type());
    return b.reinterpret(
        vector,
        VectorType::get(2 * words.size(), operandElementType(b, instruction)));
  };
  Value sums = b.vectorOf(op.getC()), none = b.word(0);
  // To an instruction that scales, 0 says e4m3 and 4 says fp4.
  Value format = b.word(instruction.operands == NumberFormat::E2M1 ? 4 : 0);
  SmallVector<Value> operands{
      operand(op.getA()), operand(op.getB()), sums, format, format, none};
  // A scale byte s means 2^(s - 127).
  if (ValueRange powers = op.getPowers(); !powers.empty())
    operands.append({powers.front(), none, powers.back()});
  else if (scales)
    operands.append({b.word(127 - op.getShift()), none, b.word(127)});
  return b.scalarsOf(
      callIntrinsic(b, instruction.name, sums.getType(), operands).front());
}

static Lowered lowerConversion(LaneBuilder &b, ConvertPairOp op) {
  SmallVector<Value> operands(op.getOperands());
  // A word holds four pairs of fp4 and two of fp8, which are told apart by a
  // flag.
  operands.push_back(op.getInstruction().ends_with("fp4")
                         ? b.word(op.getPair())
                         : b.flag(op.getPair()));
  return callIntrinsic(b, op.getInstruction(), op.getType(), operands);
}

static Lowered lowerMatrixLoad(LaneBuilder &b, MatrixLoadOp op) {
  auto words = VectorType::get(2, b.getI32Type());
  if (op.getInstruction().contains("tr8"))
    return b.scalarsOf(
        ROCDL::ds_read_tr8_b64::create(b, words, op.getAddress()));
  return b.scalarsOf(
      b.reinterpret(ROCDL::ds_read_tr16_b64::create(
                        b, VectorType::get(4, b.getI16Type()), op.getAddress()),
                    words));
}

static Lowered lowerCopy(LaneBuilder &b, LaneCopyOp op) {
  // The instruction's offset moves both addresses, and the rest of the LDS
  // address is in m0, which is slow to change. Neighbouring copies keep it, and
  // move their sources back to make up for the larger offset.
  uint32_t lead = op.getDestinationOffset() % zeroPageBytes;
  if (op.getSourceOffset() + lead >= zeroPageBytes)
    lead = 0;
  // m0 is unsigned, so it cannot make up for an offset beyond the
  // destination's.
  uint32_t offset =
      std::min(op.getSourceOffset() + lead, op.getDestinationOffset());
  Value source = orZeroPage(
      b, op.getValid(),
      b.offsetBy(op.getSource(), b.word(op.getSourceOffset() - offset)),
      /*uniform=*/false);
  Value destination = b.offsetBy(op.getDestination(),
                                 b.word(op.getDestinationOffset() - offset));
  // Earlier loads must stay ahead, or a wait for them would wait for this too.
  ROCDL::SchedBarrier::create(b, allButMemory);
  ROCDL::GlobalLoadLDSOp::create(b, source, destination, op.getBytes(), offset,
                                 b.config.nontemporal ? nontemporalBit : 0,
                                 ArrayAttr(), ArrayAttr(), ArrayAttr());
  return SmallVector<Value>();
}

static Lowered lowerArrival(LaneBuilder &b, LaneArriveOp op) {
  using LLVM::AtomicOrdering;
  LLVM::FenceOp::create(b, AtomicOrdering::release, "agent");
  // The write-back of L2 must end before the count. LLVM 22 drops its own wait
  // for that when it sees no store in flight.
  waitUntil(b, 0, maxLgkmcnt);
  Value earlier = LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::uinc_wrap,
                                            op.getCounter(), op.getOthers(),
                                            AtomicOrdering::monotonic, "agent");
  Value last = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, earlier,
                                     op.getOthers());
  // Acquiring empties caches, so the others leave it out.
  b.when(last,
         [&] { LLVM::FenceOp::create(b, AtomicOrdering::acquire, "agent"); });
  return SmallVector{last};
}

static Lowered lower(LaneBuilder &b, Operation *op) {
  auto call = [&](StringRef name, ValueRange operands = {}) {
    return callIntrinsic(b, name, op->getResultTypes(), operands);
  };
  return TypeSwitch<Operation *, Lowered>(op)
      .Case([&](ThreadIdOp) { return call("llvm.amdgcn.workitem.id.x"); })
      .Case([&](ProgramIdOp id) {
        return call(std::string("llvm.amdgcn.workgroup.id.") +
                    "xyz"[id.getAxis()]);
      })
      .Case<AwaitPreviousOp, CommitOp>(
          [](auto) { return SmallVector<Value>(); })
      .Case([&](UniformOp uniform) {
        return call("llvm.amdgcn.readfirstlane", uniform.getValue());
      })
      .Case([&](ShuffleOp from) {
        return SmallVector{readLane(b, from.getValue(), from.getLane())};
      })
      .Case([&](ExchangeOp exchange) { return lowerExchange(b, exchange); })
      .Case([&](VoteOp vote) {
        Value lanes =
            ROCDL::BallotOp::create(b, b.getI64Type(), vote.getFlag());
        return SmallVector<Value>{
            arith::CmpIOp::create(b, arith::CmpIPredicate::ne, lanes,
                                  b.constant(b.getI64IntegerAttr(0)))};
      })
      .Case([&](PermuteOp permute) {
        // v_perm_b32 takes the high word first, and a byte for each choice.
        uint32_t selector = 0;
        for (unsigned i = 0; i < 4; ++i)
          selector |= (permute.getSelector() >> 4 * i & 7) << 8 * i;
        return call("llvm.amdgcn.perm",
                    {permute.getHigh(), permute.getLow(), b.word(selector)});
      })
      .Case([&](LookUpOp lookUp) {
        return call("llvm.amdgcn.perm",
                    {b.word(lookUp.getTable() >> 32), b.word(lookUp.getTable()),
                     lookUp.getIndices()});
      })
      .Case([&](SelectBitsOp select) {
        return SmallVector<Value>{arith::OrIOp::create(
            b, b.mask(select.getFirst(), select.getMask()),
            b.mask(select.getSecond(), ~select.getMask()))};
      })
      .Case([&](ConvertPairOp convert) { return lowerConversion(b, convert); })
      .Case([&](RoundPairOp round) {
        return call("llvm.amdgcn.cvt.pk.fp8.f32",
                    {round.getLow(), round.getHigh(), round.getWord(),
                     b.flag(round.getPair())});
      })
      .Case([&](MmaOp mma) { return lowerMma(b, mma); })
      .Case([&](MatrixLoadOp load) { return lowerMatrixLoad(b, load); })
      .Case([&](LaneArriveOp arrive) { return lowerArrival(b, arrive); })
      .Case([&](LaneCopyOp copy) { return lowerCopy(b, copy); })
      .Case([&](WaitOp wait) {
        waitUntil(b, std::min(wait.getCopies(), b.target.countedAccesses - 1),
                  maxLgkmcnt);
        return SmallVector<Value>();
      })
      .Case([&](AwaitReadsOp wait) {
        ROCDL::SchedBarrier::create(b, allButMemory);
        waitUntil(b, maxVmcnt, std::min(wait.getLeft(), maxLgkmcnt - 1));
        ROCDL::SchedBarrier::create(b, 0);
        return SmallVector<Value>();
      })
      .Case([&](BarrierOp barrier) {
        auto fence = [&](LLVM::AtomicOrdering ordering) {
          if (barrier.getForGlobal())
            LLVM::FenceOp::create(b, ordering, "workgroup");
        };
        // Another wave can write back only the stores that have reached L2.
        fence(LLVM::AtomicOrdering::release);
        waitUntil(b, barrier.getForGlobal() ? 0 : maxVmcnt, 0);
        ROCDL::SBarrierOp::create(b);
        fence(LLVM::AtomicOrdering::acquire);
        if (barrier.getForGlobal())
          ROCDL::SchedBarrier::create(b, 0);
        return SmallVector<Value>();
      })
      .Case([&](math::Exp2Op exp) {
        return call("llvm.amdgcn.exp2", exp.getOperand());
      })
      .Default(std::nullopt);
}

static void separateCopies(LLVM::LLVMFuncOp kernel) {
  Builder b(kernel);
  auto domain = LLVM::AliasScopeDomainAttr::get(
      b.getContext(), b.getStringAttr("lds"), StringAttr());
  auto scope = [&](StringRef name) {
    return b.getArrayAttr(LLVM::AliasScopeAttr::get(
        b.getContext(), b.getStringAttr(name), domain, StringAttr()));
  };
  ArrayAttr copies = scope("copies"), accesses = scope("accesses");
  kernel.walk([&](LLVM::AliasAnalysisOpInterface op) {
    auto isShared = [](Value pointer) {
      return cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace() ==
             3;
    };
    if (isa<ROCDL::GlobalLoadLDSOp>(op)) {
      op.setAliasScopes(copies);
    } else if (llvm::any_of(op.getAccessedOperands(), isShared)) {
      op.setAliasScopes(accesses);
      op.setNoAliasScopes(copies);
    }
  });
}

/// The first arguments come in registers with the launch, as many as fit.
static void preloadArguments(LLVM::LLVMFuncOp kernel) {
  constexpr unsigned mostWords = 14;
  unsigned words = 0;
  for (BlockArgument argument : kernel.getArguments()) {
    Type type = argument.getType();
    unsigned size = type.isIntOrFloat() && !type.isInteger(64) ? 1 : 2;
    words = llvm::alignTo(words, size) + size;
    if (words <= mostWords)
      kernel.setArgAttr(argument.getArgNumber(),
                        LLVM::LLVMDialect::getInRegAttrName(),
                        UnitAttr::get(kernel.getContext()));
  }
}

namespace {
struct ConvertToRocdl
    : KernelPass<mla::impl::ConvertToRocdlPassBase<ConvertToRocdl>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    steerAmd(kernel, config);
    FailureOr<LLVM::LLVMFuncOp> result = lowerKernel(kernel, config, lower);
    if (failed(result))
      return failure();
    separateCopies(*result);
    preloadArguments(*result);

    // Tiles are loaded in vectors, and indices, which are used again, in words.
    result->walk([&](LLVM::LoadOp load) {
      load.setNontemporal(config.nontemporal &&
                          isa<VectorType>(load.getType()) &&
                          load.getAddr().getType().getAddressSpace() == 1);
    });

    Builder b(&getContext());
    setLaunch(*result, config.block.threads(), 0);
    result->setCConv(LLVM::CConv::AMDGPU_KERNEL);
    auto pair = [&](StringRef key, const Twine &value) {
      return b.getArrayAttr({b.getStringAttr(key), b.getStringAttr(value)});
    };
    unsigned threads = config.block.threads();
    SmallVector<Attribute> attributes{
        pair("amdgpu-flat-work-group-size",
             Twine(threads) + "," + Twine(threads)),
        pair("amdgpu-waves-per-eu", Twine(config.warpsPerSimd())),
        pair("uniform-work-group-size", "true")};
    result->setPassthroughAttr(b.getArrayAttr(attributes));
    return success();
  }
};
} // namespace
