// Tiles in shared memory.

#include "mla/Layout/SharedLayout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <optional>

using namespace llvm;

namespace mla {

static constexpr unsigned bankBits = 32;

static std::optional<AccessPlan> tryInstruction(const SharedAccess &instruction,
                                                const Layout &layout,
                                                ArrayRef<uint32_t> offsets,
                                                unsigned elementBits) {
  if (instruction.unitBits < elementBits)
    return std::nullopt;
  AccessPlan plan{&instruction, {}, layout.registers, layout.lanes};

  // A piece is dense: first the elements of a unit, then the units.
  uint32_t step = 1;
  for (; step * elementBits < instruction.unitBits; step *= 2) {
    auto *next = find_if(plan.outer, [&](uint32_t base) {
      return applyMap(offsets, base) == step;
    });
    if (next == plan.outer.end())
      return std::nullopt;
    plan.inner.push_back(*next);
    plan.outer.erase(next);
  }
  for (unsigned lane : instruction.unitLanes) {
    if (applyMap(offsets, layout.lanes[lane]) != step)
      return std::nullopt;
    step *= 2;
  }

  unsigned unitCountBits = instruction.unitCountBits();
  if (plan.outer.size() < unitCountBits)
    return std::nullopt;
  for (auto [address, source] :
       zip(plan.addressLanes, instruction.addressLanes))
    address =
        source.kind == SharedAccess::Source::Lane ? layout.lanes[source.bit]
        : source.kind == SharedAccess::Source::Register ? plan.outer[source.bit]
                                                        : 0;
  plan.inner.append(plan.outer.begin(), plan.outer.begin() + unitCountBits);
  plan.outer.erase(plan.outer.begin(), plan.outer.begin() + unitCountBits);

  for (ArrayRef<uint32_t> bases :
       {ArrayRef(plan.addressLanes), ArrayRef(plan.outer),
        ArrayRef(layout.warps)})
    if (reachOf(composeMaps(offsets, bases)) % step)
      return std::nullopt;
  return plan;
}

AccessPlan planAccess(ArrayRef<SharedAccess> instructions, const Layout &layout,
                      ArrayRef<uint32_t> offsets, unsigned elementBits,
                      unsigned widestBytes) {
  // Between equals, the better one packs the first registers together, since
  // that is how a matrix instruction takes them.
  auto merit = [&](const AccessPlan &plan) {
    return std::pair(plan.inner.size(),
                     mismatch(plan.inner, layout.registers).first -
                         plan.inner.begin());
  };
  AccessPlan best{nullptr, {}, {}, {}};
  for (const SharedAccess &instruction : instructions)
    if (auto plan = tryInstruction(instruction, layout, offsets, elementBits))
      if (instruction.pieceBytes <= widestBytes &&
          (!best.instruction || merit(*plan) > merit(best)))
        best = *plan;
  return best;
}

unsigned AccessPlan::conflictWays(ArrayRef<uint32_t> offsets,
                                  unsigned elementBits) const {
  // The words that a phase touches are a linear space. Those of it that lead to
  // bank 0 have to take turns.
  Bases words =
      splitBits(divideCeil(8 * instruction->pieceBytes, bankBits) - 1);
  for (uint32_t lane : instruction->phase)
    words.push_back(applyMap(offsets, applyMap(addressLanes, lane)) *
                    elementBits / bankBits);
  Bases banks = words;
  for (uint32_t &bank : banks)
    bank %= instruction->banks;
  return 1u << (rankOfMap(words) - rankOfMap(banks));
}

SharedLayout chooseSwizzle(ArrayRef<uint32_t> order, unsigned elementBits,
                           ArrayRef<BufferUse> uses, SwizzleLimits limits) {
  auto [keptBytes, widestBytes, movableBytes, sources] = limits;
  const Bases plain = invertMap(order);
  SmallVector<AccessPlan> plans;
  uint32_t laneBits = 0;
  unsigned ideal = 0;
  auto phasesOf = [](const AccessPlan &plan) {
    return 1u << (plan.outer.size() + plan.addressLanes.size() -
                  plan.instruction->phase.size());
  };
  for (const BufferUse &use : uses) {
    AccessPlan plan = planAccess(use.instructions, use.layout, plain,
                                 elementBits, widestBytes);
    keptBytes = std::max(keptBytes, plan.instruction->pieceBytes);
    laneBits |=
        reachOf(composeMaps(plan.addressLanes, plan.instruction->phase));
    ideal += phasesOf(plan);
    plans.push_back(plan);
  }
  auto cyclesOf = [&](ArrayRef<uint32_t> offsets) {
    unsigned cycles = 0;
    for (const AccessPlan &plan : plans)
      cycles += phasesOf(plan) * plan.conflictWays(offsets, elementBits);
    return cycles;
  };

  // Each source may flip the movable bits below its own, which keeps the map
  // one-to-one.
  uint32_t step = std::max(1u, 8 * keptBytes / elementBits);
  auto limitOf = [&](unsigned bit) {
    return std::min(8 * movableBytes / elementBits, plain[bit]);
  };
  SmallVector<unsigned> movers;
  for (uint32_t bit : splitBits(sources & laneBits))
    if (limitOf(Log2_32(bit)) > step)
      movers.push_back(Log2_32(bit));

  SharedLayout best{plain, cyclesOf(plain), false};
  auto improve = [&](unsigned first, unsigned second) {
    Bases trial = best.offsets;
    uint32_t firstLimit = first == second ? step : limitOf(first);
    for (uint32_t a = 0; a < firstLimit; a += step)
      for (uint32_t b = 0; b < limitOf(second) && best.cycles > ideal;
           b += step) {
        trial[first] = plain[first] ^ a;
        trial[second] = plain[second] ^ b;
        if (unsigned cycles = cyclesOf(trial); cycles < best.cycles)
          best = {trial, cycles, false};
      }
  };
  // One source at a time nearly always does it. Pairs get out of the dead ends
  // where a use can only gain at another's cost.
  for (unsigned mover : movers)
    improve(mover, mover);
  for (auto [i, first] : enumerate(movers))
    for (unsigned second : drop_begin(movers, i + 1))
      improve(first, second);
  best.conflicts = best.cycles > ideal;
  for (const AccessPlan &plan : plans)
    best.instructions += 1u << plan.outer.size();
  return best;
}

} // namespace mla
