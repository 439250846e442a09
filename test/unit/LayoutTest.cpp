// The layout algebra, checked against brute force on seeded random inputs.

#include "mla/Layout/DotLayout.h"
#include "mla/Layout/SharedLayout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

using namespace llvm;
using namespace mla;

namespace {

std::mt19937 seeded(unsigned seed) { return std::mt19937(seed); }

std::set<uint32_t> imageOf(ArrayRef<uint32_t> map) {
  std::set<uint32_t> image;
  for (uint32_t input = 0; input < 1u << map.size(); ++input)
    image.insert(applyMap(map, input));
  return image;
}

bool isPermutation(ArrayRef<uint32_t> map) {
  std::set<uint32_t> image = imageOf(map);
  return image.size() == 1u << map.size() && *image.rbegin() < image.size();
}

/// Each index bit has one base, and only threads repeat data.
bool covers(const Layout &layout, uint32_t elements, BlockShape block) {
  Bases bases = layout.threads();
  erase(bases, 0);
  bases.append(layout.registers);
  llvm::sort(bases);
  return bases == splitBits(elements - 1) &&
         layout.lanes.size() == block.laneBits &&
         layout.warps.size() == block.warpBits;
}

Bases randomMap(std::mt19937 &random, unsigned inputBits, unsigned outputBits) {
  Bases map(inputBits);
  for (uint32_t &base : map)
    base = random() % (1u << outputBits);
  return map;
}

Layout randomLayout(std::mt19937 &random, uint32_t elements, BlockShape block) {
  Bases order = splitBits(elements - 1);
  llvm::shuffle(order.begin(), order.end(), random);
  return dealBits(order, random() % 4, block);
}

std::set<uint32_t> heldBy(const Layout &layout, unsigned thread) {
  std::set<uint32_t> held;
  for (uint32_t index : imageOf(layout.registers))
    held.insert(index ^ applyMap(layout.threads(), thread));
  return held;
}

TEST(LinearMap, XorsTheBasesOfSetBits) {
  EXPECT_EQ(applyMap({1, 6}, 3), 7u);
  EXPECT_EQ(applyMap({3, 6}, 3), 5u);
  EXPECT_EQ(reachOf({1, 0, 12}), 13u);
  EXPECT_EQ(splitBits(0b10110), (Bases{2, 4, 16}));
}

TEST(LinearMap, RankCountsTheImage) {
  std::mt19937 random = seeded(1);
  for (unsigned trial = 0; trial < 500; ++trial) {
    Bases map = randomMap(random, trial % 9, trial % 7);
    EXPECT_EQ(1u << rankOfMap(map), imageOf(map).size());
  }
}

TEST(LinearMap, ComposesInnerFirst) {
  std::mt19937 random = seeded(2);
  for (unsigned trial = 0; trial < 100; ++trial) {
    Bases inner = randomMap(random, 4, 6), outer = randomMap(random, 6, 5);
    for (uint32_t input = 0; input < 16; ++input)
      EXPECT_EQ(applyMap(composeMaps(outer, inner), input),
                applyMap(outer, applyMap(inner, input)));
  }
}

TEST(LinearMap, InvertsBothWays) {
  std::mt19937 random = seeded(3);
  for (unsigned bits = 0; bits <= 10; ++bits)
    for (unsigned found = 0; found < 10;) {
      Bases map = randomMap(random, bits, bits);
      if (!isPermutation(map))
        continue;
      ++found;
      Bases identity = splitBits((1u << bits) - 1);
      EXPECT_EQ(composeMaps(map, invertMap(map)), identity);
      EXPECT_EQ(composeMaps(invertMap(map), map), identity);
    }
}

TEST(Layout, HoldsWhatItsHeaderSays) {
  Layout layout{{1, 8}, {2, 4}, {}};
  EXPECT_EQ(heldBy(layout, 1), (std::set<uint32_t>{2, 3, 10, 11}));
  EXPECT_EQ(layout.registerOf(10), 2u);
  EXPECT_EQ(contiguousElements(layout, TileShape({2, 8})), 2u);
}

TEST(Layout, SplitsAnIndexIntoCoordinates) {
  TileShape shape({2, 4, 8});
  uint32_t index = 1 * 32 + 2 * 8 + 5;
  EXPECT_EQ(shape.coordinate(index, 1), 2u);
  EXPECT_EQ(shape.dropAxis(index, 0), 2u * 8 + 5);
  EXPECT_EQ(shape.dropAxis(index, 1), 1u * 8 + 5);
  EXPECT_EQ(shape.dropAxis(index, 2), 1u * 4 + 2);
}

TEST(Layout, ProjectionsGiveEachThreadItsOwnRowsOrColumns) {
  std::mt19937 random = seeded(4);
  BlockShape block{3, 2};
  for (unsigned trial = 0; trial < 200; ++trial) {
    TileShape shape({1 << random() % 5, 1 << random() % 5});
    unsigned kept = trial % 2;
    Layout layout = randomLayout(random, shape.elements(), block);
    Layout line = layout.dropAxis(shape, 1 - kept);
    ASSERT_TRUE(covers(layout, shape.elements(), block));
    ASSERT_TRUE(covers(line, shape.size(kept), block));
    for (unsigned thread = 0; thread < block.threads(); ++thread) {
      std::set<uint32_t> wanted;
      for (uint32_t index : heldBy(layout, thread))
        wanted.insert(shape.coordinate(index, kept));
      EXPECT_EQ(heldBy(line, thread), wanted);
    }
  }
}

TEST(Layout, CoalescedLayoutsCoverTheTileAndKeepWordsWhole) {
  BlockShape block{6, 2};
  for (int64_t rows : {1, 16, 128})
    for (int64_t columns : {8, 64, 512})
      for (unsigned bits : {4, 8, 16, 32, 64}) {
        TileShape shape({rows, columns});
        Layout layout = coalescedLayout(shape, bits, 1024 / bits, block);
        EXPECT_TRUE(covers(layout, shape.elements(), block));
        EXPECT_GE(contiguousElements(layout, shape) * bits, 32u);
      }
}

TEST(Layout, AChangeCrossesWarpsJustWhenOneLacksAnElement) {
  std::mt19937 random = seeded(5);
  BlockShape block{2, 1};
  for (unsigned trial = 0; trial < 500; ++trial) {
    uint32_t elements = 1u << random() % 6;
    Layout from = randomLayout(random, elements, block),
           to = randomLayout(random, elements, block);
    auto someGroupLacks = [&](unsigned lanes) {
      std::set<std::pair<unsigned, uint32_t>> held, wanted;
      for (unsigned thread = 0; thread < block.threads(); ++thread) {
        for (uint32_t index : heldBy(from, thread))
          held.emplace(thread / lanes, index);
        for (uint32_t index : heldBy(to, thread))
          wanted.emplace(thread / lanes, index);
      }
      return !std::ranges::includes(held, wanted);
    };
    LayoutChange change(from, to);
    EXPECT_EQ(change.crossesWarps, someGroupLacks(1u << block.laneBits));
    EXPECT_EQ(change.crossesWarps || change.crossesLanes, someGroupLacks(1));
  }
}

/// The most words that one bank serves, over every phase of an instruction.
unsigned countConflicts(const AccessPlan &plan, ArrayRef<uint32_t> offsets,
                        unsigned bits) {
  const SharedAccess &access = *plan.instruction;
  size_t most = 0;
  for (uint32_t first = 0; first < 1u << plan.addressLanes.size(); ++first) {
    std::map<uint32_t, std::set<uint32_t>> banks;
    for (uint32_t lane : imageOf(access.phase)) {
      uint32_t start =
          applyMap(offsets, applyMap(plan.addressLanes, first ^ lane)) * bits /
          8;
      for (uint32_t byte = start; byte < start + access.pieceBytes; ++byte)
        banks[byte / 4 % access.banks].insert(byte / 4);
    }
    for (auto &[bank, words] : banks)
      most = std::max(most, words.size());
  }
  return most;
}

class OnTarget : public testing::TestWithParam<StringRef> {
protected:
  const GpuTarget &target = *findGpuTarget(GetParam());
  BlockShape block{target.laneBits, 2};
};

INSTANTIATE_TEST_SUITE_P(Layout, OnTarget, testing::ValuesIn(gpuTargetNames()),
                         [](const auto &info) { return info.param.str(); });

/// One bit of the instruction must stand for one coordinate in all operands.
void expectAgreement(const OrientedInstruction &instruction,
                     const DotProblem &problem, const DotLayouts &layouts) {
  auto [m, n, k] = problem.sizes;
  std::map<std::pair<int, unsigned>, uint32_t> meanings;
  auto check = [&](const Fragment &fragment, const Layout &layout,
                   std::array<uint32_t, 3> strides) {
    auto record = [&](ArrayRef<MatrixBit> bits, ArrayRef<uint32_t> bases) {
      for (auto [bit, base] : zip(bits, bases)) {
        uint32_t coordinate =
            base / strides[bit.axis] % problem.sizes[bit.axis];
        EXPECT_NE(coordinate, 0u);
        EXPECT_EQ(
            meanings.try_emplace({bit.axis, bit.bit}, coordinate).first->second,
            coordinate);
      }
    };
    record(fragment.registers, layout.registers);
    record(fragment.lanes, layout.lanes);
  };
  check(instruction.lhs, layouts.lhs, {k, 0, 1});
  check(instruction.rhs, layouts.rhs,
        {0, problem.transposed ? k : 1, problem.transposed ? 1 : n});
  check(instruction.result, layouts.result, {n, 1, 0});
}

TEST_P(OnTarget, DotLayoutsCoverTheirTilesAndAgree) {
  std::mt19937 random = seeded(6);
  for (const MatrixInstruction &entry : target.matrixInstructions)
    for (unsigned trial = 0; trial < 300; ++trial) {
      SCOPED_TRACE(formatv("{0}, trial {1}", entry.name, trial).str());
      OrientedInstruction instruction(entry, trial % 2);
      DotProblem problem{};
      for (unsigned axis = 0; axis < 3; ++axis) {
        problem.warps[axis] = 1u << random() % 2;
        problem.sizes[axis] = instruction.sizes[axis] * problem.warps[axis]
                              << random() % 4;
      }
      problem.transposed = random() % 2;
      problem.storedBits = entry.operandsInWord() > 2
                               ? 32 / entry.operandsInWord()
                               : 4u << random() % 3;
      problem.pairDistance = random() % 2 ? 1 : 16 / problem.storedBits;
      problem.scaled = random() % 2;
      BlockShape wide{target.laneBits, 3};
      DotLayouts layouts = deriveDotLayouts(target, instruction, problem, wide);
      auto [m, n, k] = problem.sizes;
      ASSERT_TRUE(covers(layouts.lhs, m * k, wide));
      ASSERT_TRUE(covers(layouts.rhs, n * k, wide));
      ASSERT_TRUE(covers(layouts.result, problem.warps[2] * m * n, wide));
      expectAgreement(instruction, problem, layouts);
    }
}

TEST_P(OnTarget, PlansMoveEachRegisterOnceAndKnowTheirConflicts) {
  std::mt19937 random = seeded(7);
  for (unsigned trial = 0; trial < 60; ++trial) {
    uint32_t elements = 2048;
    unsigned bits = 8u << trial % 3;
    Layout layout = randomLayout(random, elements, block);
    Bases offsets = splitBits(elements - 1);
    for (uint32_t &offset : offsets)
      offset ^= random() % offset & ~15u;
    AccessPlan plan = planAccess(target.sharedReads, layout, offsets, bits);
    ASSERT_TRUE(plan.instruction);
    Bases moved = plan.inner;
    moved.append(plan.outer);
    EXPECT_TRUE(std::ranges::is_permutation(moved, layout.registers));
    EXPECT_EQ(plan.conflictWays(offsets, bits),
              countConflicts(plan, offsets, bits));
  }
}

TEST_P(OnTarget, SwizzlesAreOneToOneAndReportConflictsTruly) {
  std::mt19937 random = seeded(8);
  for (unsigned trial = 0; trial < 20; ++trial) {
    uint32_t elements = 1024;
    unsigned bits = 8u << trial % 3;
    BufferUse uses[] = {
        {target.sharedWrites, randomLayout(random, elements, block)},
        {target.sharedReads, randomLayout(random, elements, block)}};
    Bases plain = splitBits(elements - 1);
    SharedLayout chosen =
        chooseSwizzle(plain, bits, uses, {4, 16, 128, elements - 1});
    EXPECT_TRUE(isPermutation(chosen.offsets));
    EXPECT_EQ(chosen.conflicts, any_of(uses, [&](const BufferUse &use) {
                return countConflicts(planAccess(use.instructions, use.layout,
                                                 plain, bits),
                                      chosen.offsets, bits) > 1;
              }));
  }
}

TEST_P(OnTarget, ATileThatIsReadBothWaysNeedsNoConflicts) {
  TileShape shape({32, 512});
  OrientedInstruction instruction(target.matrixInstructions.front(), true);
  auto readBy = [&](const DotProblem &problem) {
    return BufferUse{target.sharedReads,
                     deriveDotLayouts(target, instruction, problem, block).rhs};
  };
  BufferUse uses[] = {readBy({{16, 32, 512}, {1, 2, 2}, true, 16, 1, false}),
                      readBy({{16, 512, 32}, {1, 4, 1}, false, 16, 1, false})};
  Bases plain = splitBits(shape.elements() - 1);
  Bases offsets =
      chooseSwizzle(plain, 16, uses, {4, 16, 256, shape.mask(0)}).offsets;
  auto conflictsOf = [&](const BufferUse &use, const Bases &map) {
    return countConflicts(planAccess(use.instructions, use.layout, map, 16),
                          map, 16);
  };
  EXPECT_TRUE(isPermutation(offsets));
  EXPECT_GT(conflictsOf(uses[0], plain), 1u);
  for (const BufferUse &use : uses)
    EXPECT_EQ(conflictsOf(use, offsets), 1u);
}

TEST(GroupLayout, ResultsCoverTheirTiles) {
  GroupInstruction instruction =
      findGpuTarget("sm_90")->groupInstruction.value_or(GroupInstruction());
  BlockShape block{5, 4};
  for (int64_t n : {16, 64, 512})
    for (unsigned mGroups : {1, 2})
      for (unsigned nGroups : {1, 2}) {
        TileShape shape({128, n});
        EXPECT_TRUE(covers(
            groupResultLayout(instruction, shape, mGroups, nGroups, block),
            shape.elements(), block));
      }
}

TEST(GroupLayout, OperandsXorTheLineIntoThePiece) {
  Bases offsets = hardwareOffsets(TileShape({16, 128}), 16, 64);
  for (uint32_t row = 0; row < 16; ++row)
    for (uint32_t column = 0; column < 128; ++column)
      EXPECT_EQ(applyMap(offsets, row * 128 + column),
                column / 64 * 1024 + row * 64 + (column % 64 ^ row % 8 * 8));
}

} // namespace
