//===- BankConflicts.cpp - Count the bank cycles of a shared access -------===//
//
// The hardware serves an access in phases, each for a fixed set of lanes. A
// phase takes as many cycles as its busiest bank has distinct words.
//
//===----------------------------------------------------------------------===//

#include "Memory.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;
using namespace mla::sim;

/// The lane sets of one half wave. The other half repeats them.
static SmallVector<uint32_t, 4> phasesOf(Arch arch, unsigned bytes,
                                         bool isWrite) {
  bool wideBanks = arch == Arch::Gfx950 && !isWrite;
  if (bytes <= 4 || (bytes <= 8 && wideBanks))
    return {0xffffffff};
  if (bytes <= 8)
    return {0x0000ffff, 0xffff0000};
  if (wideBanks)
    return {0x0ff0f00f, 0xf00f0ff0};
  if (arch == Arch::Gfx942 && !isWrite)
    return {0x00f0000f, 0x000f00f0, 0xf0000f00, 0x0f00f000};
  return {0x000000ff, 0x0000ff00, 0x00ff0000, 0xff000000};
}

BankCycles mla::sim::countBankCycles(Arch arch, const Transfer &transfer,
                                     bool isWrite) {
  unsigned banks =
      arch == Arch::Gfx950 && !isWrite && transfer.bytes > 4 ? 64 : 32;
  BankCycles cycles;
  for (uint32_t phase : phasesOf(arch, transfer.bytes, isWrite)) {
    for (unsigned half : {0, 32}) {
      SmallVector<uint64_t, 64> words;
      for (unsigned lane : LanesOf{transfer.lanes & Mask(phase) << half})
        for (unsigned i = 0; i < divideCeil(transfer.bytes, 4); ++i)
          words.push_back(transfer.addresses[lane] / 4 + i);
      if (words.empty())
        continue;
      sort(words);
      words.erase(llvm::unique(words), words.end());
      std::array<unsigned, 64> load = {};
      for (uint64_t word : words)
        ++load[word % banks];
      ++cycles.ideal;
      cycles.conflicts += *max_element(load) - 1;
    }
  }
  return cycles;
}
