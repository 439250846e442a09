//===- RowAllocation.cpp - Drop dead steps and reuse rows -----------------===//

#include "Kernel.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;
using namespace mla::sim;

/// Calls `visit` on each row that a segment's edges read.
template <typename Visit>
static void forEachEdgeInput(Segment &segment, Visit visit) {
  for (Edge &edge : segment.edges) {
    if (edge.condition)
      visit(*edge.condition);
    for (Move &move : edge.moves)
      visit(move.from);
  }
}

/// Segments come in dominance order, so one backward sweep sees every use of a
/// row before its definition.
static void dropDeadSteps(Kernel &kernel) {
  std::vector<bool> used(kernel.numRows);
  auto isDead = [&](const Step &step) {
    return step.pure && none_of(step.outs, [&](Row row) { return used[row]; });
  };
  for (Segment &segment : reverse(kernel.segments)) {
    forEachEdgeInput(segment, [&](Row row) { used[row] = true; });
    for (Step &step : reverse(segment.steps))
      if (!isDead(step))
        for (Row row : step.ins)
          used[row] = true;
    erase_if(segment.steps, isDead);
  }
  erase_if(kernel.constants, [&](auto entry) { return !used[entry.first]; });
}

namespace {
struct Lifetime {
  /// The segment whose step defines the row, as long as no other one uses it.
  const Segment *home = nullptr;
  unsigned usesLeft = 0;
  std::optional<Row> assigned;
};
} // namespace

void mla::sim::allocateRows(Kernel &kernel) {
  dropDeadSteps(kernel);

  std::vector<Lifetime> lifetimes(kernel.numRows);
  Row next = 0;
  auto keep = [&](Row row) {
    lifetimes[row].home = nullptr;
    if (!lifetimes[row].assigned)
      lifetimes[row].assigned = next++;
  };
  for (const Rows &rows : kernel.arguments)
    for_each(rows, keep);
  for (Segment &segment : kernel.segments) {
    auto use = [&](Row row) {
      ++lifetimes[row].usesLeft;
      if (lifetimes[row].home != &segment)
        keep(row);
    };
    for (Step &step : segment.steps) {
      for_each(step.ins, use);
      for (Row row : step.outs)
        lifetimes[row].home = &segment;
    }
    forEachEdgeInput(segment, use);
    for (Edge &edge : segment.edges)
      for (Move &move : edge.moves)
        keep(move.to);
  }

  kernel.numRows = kernel.firstTemporary = next;
  auto rename = [&](Row &row) { row = *lifetimes[row].assigned; };
  for (Segment &segment : kernel.segments) {
    next = kernel.firstTemporary;
    Rows spare;
    auto releaseAndRename = [&](Row &row) {
      const Lifetime &lifetime = lifetimes[row];
      rename(row);
      if (lifetime.home && !lifetime.usesLeft)
        spare.push_back(row);
    };
    for (Step &step : segment.steps) {
      // Outputs are placed first, so that they never overlap an input.
      for (Row row : step.outs)
        if (lifetimes[row].home)
          lifetimes[row].assigned =
              spare.empty() ? next++ : spare.pop_back_val();
      for (Row &row : step.ins) {
        --lifetimes[row].usesLeft;
        releaseAndRename(row);
      }
      for_each(step.outs, releaseAndRename);
    }
    forEachEdgeInput(segment, rename);
    for (Edge &edge : segment.edges)
      for (Move &move : edge.moves)
        rename(move.to);
    kernel.numRows = std::max(kernel.numRows, next);
  }
  for (Rows &rows : kernel.arguments)
    for_each(rows, rename);
  for (auto &constant : kernel.constants)
    rename(constant.first);
}
