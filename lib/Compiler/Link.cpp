// Links AMD code objects with lld, in this process.

#include "Backend.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace llvm;

Expected<std::string> mla::linkCodeObject(StringRef object) {
  SmallString<128> folder;
  if (std::error_code code = sys::fs::createUniqueDirectory("mla", folder))
    return createStringError("cannot create a temporary folder (set TMPDIR): " +
                             code.message());
  scope_exit cleanUp([&] { (void)sys::fs::remove_directories(folder); });
  std::string input = (folder + "/kernel.o").str();
  std::string output = (folder + "/kernel.hsaco").str();
  if (Error error = writeToOutput(input, [&](raw_ostream &file) {
        file << object;
        return Error::success();
      }))
    return error;

  // lld keeps its state in globals.
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  std::string messages;
  raw_string_ostream stream(messages);
  lld::Result result =
      lld::lldMain({"ld.lld", "-shared", "--no-undefined", "--threads=1",
                    input.c_str(), "-o", output.c_str()},
                   stream, stream, {{lld::Gnu, lld::elf::link}});
  if (result.retCode != 0)
    return createStringError(StringRef(messages).rtrim());
  ErrorOr<std::unique_ptr<MemoryBuffer>> linked = MemoryBuffer::getFile(output);
  if (!linked)
    return createFileError(output, linked.getError());
  return (*linked)->getBuffer().str();
}
