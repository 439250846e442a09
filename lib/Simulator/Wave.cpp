//===- Wave.cpp - Run one wave's steps under an execution mask ------------===//

#include "Machine.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;
using namespace mla::sim;

/// Turns a kernel that never ends into an error.
static constexpr uint64_t maxLoopIterations = 1 << 24;

Wave::Wave(Block &block, unsigned index, uint32_t *registers)
    : block(block), index(index), lanes(block.kernel.chip->lanes),
      live(maskTrailingOnes<Mask>(
          std::min(lanes, block.launch.threads - index * lanes))),
      active(live), registers(registers),
      privateMemory(block.kernel.privateBytes * lanes, 0xff) {}

void Wave::fail(const Twine &message) {
  status = Status::Failed;
  if (block.error)
    return;
  block.error = formatv("kernel '{0}', block ({1}, {2}, {3}), wave {4}: {5}",
                        block.kernel.name, block.id[0], block.id[1],
                        block.id[2], index, message.str());
  if (step)
    *block.error += "\n  at: " + describe(*step->source);
}

bool Wave::require(Mask needed) {
  if (needed & ~active)
    fail(formatv("divergence: the instruction needs lanes {0:x}, but only "
                 "lanes {1:x} are active",
                 needed, active));
  return status != Status::Failed;
}

bool Wave::requireAllLanes() { return require(maskTrailingOnes<Mask>(lanes)); }

uint32_t Wave::uniform(unsigned i, StringRef what) {
  const uint32_t *values = in(i);
  uint32_t first = values[firstLane()];
  for (unsigned lane : LanesOf{active}) {
    if (values[lane] == first)
      continue;
    fail(formatv("{0} must be wave-uniform, but is {1} in lane {2} and {3} in "
                 "lane {4}",
                 what, first, firstLane(), values[lane], lane));
    break;
  }
  return first;
}

Mask Wave::nonZero(Row id) const {
  const uint32_t *values = row(id);
  Mask mask = 0;
  for (unsigned lane = 0; lane < lanes; ++lane)
    mask |= Mask(values[lane] != 0) << lane;
  return mask;
}

/// Steps write all lanes, but the idle ones may still need the old values.
void Wave::runDiverged() {
  SmallVector<std::pair<uint32_t *, std::array<uint32_t, maxLanes>>, 4> saved;
  for (Row id : step->outs) {
    if (id >= block.kernel.firstTemporary)
      continue;
    saved.emplace_back().first = row(id);
    std::copy_n(row(id), lanes, saved.back().second.begin());
  }
  step->run(*this);
  for (auto &[values, old] : saved)
    for (unsigned lane : LanesOf{live & ~active})
      values[lane] = old[lane];
}

void Wave::takeEdge(const Edge &edge, Mask taken) {
  if (block.kernel.segments[edge.target].onlyReturns()) {
    live &= ~taken;
    return;
  }
  for (Move move : edge.moves) {
    const uint32_t *from = row(move.from);
    uint32_t *to = row(move.to);
    if (taken == live)
      std::copy_n(from, lanes, to);
    else
      for (unsigned lane : LanesOf{taken})
        to[lane] = from[lane];
  }
  if (edge.target <= segment && ++loopIterations > maxLoopIterations)
    fail(formatv("still looping after {0} iterations", maxLoopIterations));

  auto *place =
      find_if(paths, [&](const Path &path) { return path.rank <= edge.rank; });
  if (place != paths.end() && place->rank == edge.rank)
    place->lanes |= taken;
  else
    paths.insert(place, {edge.rank, edge.target, taken});
}

void Wave::leaveSegment() {
  Mask left = active;
  for (const Edge &edge : block.kernel.segments[segment].edges) {
    Mask taken = edge.condition ? left & nonZero(*edge.condition) : left;
    left &= ~taken;
    if (taken)
      takeEdge(edge, taken);
  }
  live &= ~left;
  if (paths.empty())
    return finish();
  Path path = paths.pop_back_val();
  segment = path.segment;
  active = path.lanes;
  nextStep = 0;
}

void Wave::finish() {
  status = Status::Done;
  if (wgmmas.issued > clock.finished(agent(Engine::Wgmma)))
    return fail("a wgmma is still in flight at the end of the kernel");
  if (copiesInFlight.empty())
    return;
  step = copiesInFlight.front().step;
  fail("an async copy is still in flight at the end of the kernel");
}

bool Wave::run() {
  if (status == Status::Yielding || status == Status::Polling)
    status = Status::Running;
  bool advanced = false;
  while (status == Status::Running) {
    ArrayRef<Step> steps = block.kernel.segments[segment].steps;
    for (; nextStep < steps.size() && status == Status::Running; ++nextStep) {
      step = &steps[nextStep];
      if (active == live)
        step->run(*this);
      else
        runDiverged();
      if (status == Status::Polling)
        return advanced;
      advanced = true;
    }
    if (status == Status::Running)
      leaveSegment();
    advanced = true;
  }
  return advanced;
}
