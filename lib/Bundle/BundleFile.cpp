// Reads a bundle's JSON.

#include "mla/Bundle/BundleFile.h"

#include "mla/Compiler/Compiler.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/SHA256.h"

using namespace llvm;
using namespace mla;

static constexpr int64_t readableVersion = 1;

static bool refuse(json::Path path, StringLiteral message) {
  path.report(message);
  return false;
}

// json::ObjectMapper finds these by their arguments' namespace.
namespace mla {

static bool fromJSON(const json::Value &value, BundleFile::Argument &argument,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  std::string name;
  if (!fields || !fields.map("name", argument.name) ||
      !fields.map("role", name))
    return false;
  auto role = StringSwitch<std::optional<MlaRole>>(name)
                  .Case("input", MlaRoleInput)
                  .Case("output", MlaRoleOutput)
                  .Case("scratch", MlaRoleScratch)
                  .Case("number", MlaRoleNumber)
                  .Default(std::nullopt);
  if (!role)
    return refuse(path.field("role"),
                  "expected input, output, scratch or number");
  argument.role = *role;
  if (role == MlaRoleNumber)
    return fields.map("number", argument.number);
  return fields.map("dtype", argument.dtype) &&
         fields.map("shape", argument.shape) &&
         fields.map("size", argument.size) &&
         fields.map("alignment", argument.alignment) &&
         (isPowerOf2_64(argument.alignment) ||
          refuse(path.field("alignment"), "expected a power of two"));
}

static bool fromJSON(const json::Value &value, BundleFile::Variant &variant,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  if (!fields || !fields.map("source", variant.source) ||
      !fields.map("entry", variant.entry) ||
      !fields.map("params", variant.params))
    return false;
  const json::Value *signature = value.getAsObject()->get("signature");
  if (!signature)
    return refuse(path.field("signature"), "missing value");
  variant.signature = *signature;
  return true;
}

static bool fromJSON(const json::Value &value, BundleFile::Word &word,
                     json::Path path) {
  if (!value.getAsObject())
    return json::fromJSON(value, word.value, path);
  json::ObjectMapper fields(value, path);
  return fields.map("argument", word.argument.emplace()) &&
         fields.map("offset", word.value);
}

static bool fromJSON(const json::Value &value, BundleFile::Launch &launch,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("kernel", launch.kernel) &&
         fields.map("programs", launch.programs) &&
         fields.map("words", launch.words) &&
         (launch.programs <= INT32_MAX ||
          refuse(path.field("programs"), "expected less than 2^31"));
}

static bool fromJSON(const json::Value &value, BundleFile &file,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("target", file.target) &&
         fields.map("arguments", file.arguments) &&
         fields.map("sources", file.sources) &&
         fields.map("kernels", file.kernels) &&
         fields.map("launches", file.launches);
}

} // namespace mla

/// The last field is the hash of the bytes before it. A changed digit could
/// otherwise send a kernel outside its arrays.
static Error checkIntact(StringRef text) {
  if (!text.starts_with(R"({"mla_bundle":)"))
    return createStringError("this is not a bundle; mla-jit export --bundle "
                             "writes one");
  auto [before, after] = text.rsplit(R"("sha256":)");
  after = after.rtrim();
  if (!after.consume_back("}"))
    return createStringError("the bundle is cut short: it has no checksum");
  if (after.trim(" \"") !=
      toHex(SHA256::hash(arrayRefFromStringRef(before)), /*LowerCase=*/true))
    return createStringError("the bundle is damaged: wrong checksum");
  return Error::success();
}

Expected<BundleFile> BundleFile::parse(StringRef text) {
  if (Error error = checkIntact(text))
    return error;
  // The JSON parser recurses, as MLIR's does.
  if (Error error = prepareText(text, "bundle").takeError())
    return error;
  Expected<json::Value> value = json::parse(text);
  if (!value)
    return createStringError("the bundle is not JSON: " +
                             toString(value.takeError()));
  if (const json::Value &version = (*value->getAsObject())["mla_bundle"];
      version.getAsInteger() != readableVersion)
    return createStringError(
        formatv("the bundle has version {0}; this library reads version {1}",
                version, readableVersion));
  BundleFile file;
  json::Path::Root root("bundle");
  if (!fromJSON(*value, file, root))
    return root.getError();
  return file;
}
