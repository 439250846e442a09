// Measures a source's nesting before MLIR's parser does, which recurses and has
// no limit of its own.
//
// Brackets are not the only way to nest. An alias stands for all of its
// definition, and the parser of affine expressions recurses on each operator.
// Strings and comments must end just where they do for MLIR's lexer.

#include "mla/Compiler/Compiler.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SourceMgr.h"

using namespace llvm;

static constexpr size_t maxDepth = 256;
/// Aliases that each use the one before twice would take for ever to print.
static constexpr size_t maxAliasBrackets = 1 << 16;

namespace {

class NestingChecker {
public:
  explicit NestingChecker(StringRef text) : rest(text) {}

  /// Says what is wrong at `position()`, if anything.
  Error run();
  SMLoc position() const { return SMLoc::getFromPointer(token.begin()); }

private:
  /// What an alias amounts to, once the aliases within it are written out.
  struct Extent {
    size_t depth = 0, brackets = 0;
  };
  struct Bracket {
    char closer;
    bool inDialect = false, inAffine = false;
    size_t depth = 0;
  };

  void nextToken();
  void close(char closer);
  Error reach(Extent inner);
  Error visitToken(StringRef previous);

  StringRef rest, token;
  /// The first entry stands for the file itself.
  SmallVector<Bracket> open{{0}};
  StringMap<Extent> aliases;
  Extent *defining = nullptr;
};

} // namespace

static bool isInName(char letter) {
  return isAlnum(letter) || StringRef("_$.").contains(letter);
}

static bool isAliasOrDialect(StringRef token) {
  return token.starts_with('!') || token.starts_with('#');
}

static StringRef skipBlanks(StringRef text) {
  return text.ltrim(StringRef(" \t\n\r\0", 5));
}

/// The text from its next token on.
static StringRef skipComments(StringRef text) {
  for (text = skipBlanks(text); text.starts_with("//"); text = skipBlanks(text))
    text = text.substr(text.find_first_of("\n\r"));
  return text;
}

void NestingChecker::nextToken() {
  size_t length = 1;
  if (rest.starts_with("//")) {
    length = rest.find_first_of("\n\r");
  } else if (rest.starts_with("->")) {
    length = 2;
  } else if (rest.starts_with('"')) {
    while (length < rest.size() && rest[length] != '"' && rest[length] != '\n')
      length += rest[length] == '\\' ? 2 : 1;
    ++length;
  } else if (isAliasOrDialect(rest)) {
    length =
        rest.find_if_not([](char c) { return isInName(c) || c == '-'; }, 1);
  } else if (isInName(rest.front())) {
    length = rest.find_if_not(isInName);
  }
  token = rest.take_front(length);
  rest = skipBlanks(rest.substr(length));
}

/// `<` and `>` are also comparisons, which nothing matches.
void NestingChecker::close(char closer) {
  while (closer != '>' && open.back().closer == '>')
    open.pop_back();
  if (open.back().closer == closer)
    open.pop_back();
}

Error NestingChecker::reach(Extent inner) {
  size_t depth = open.back().depth + inner.depth;
  if (depth > maxDepth)
    return createStringError("this is nested more than %zu deep", maxDepth);
  if (!defining)
    return Error::success();
  defining->depth = std::max(defining->depth, depth);
  defining->brackets += inner.brackets;
  if (defining->brackets > maxAliasBrackets)
    return createStringError("this alias stands for more than %zu brackets",
                             maxAliasBrackets);
  return Error::success();
}

Error NestingChecker::visitToken(StringRef previous) {
  char first = token.front();
  if (size_t kind = StringRef("([{<").find(first); kind != StringRef::npos) {
    Bracket inner = open.back();
    inner.closer = ")]}>"[kind];
    inner.inDialect |= first == '<' && isAliasOrDialect(previous);
    inner.inAffine |=
        previous.ends_with("affine_map") || previous.ends_with("affine_set");
    ++inner.depth;
    open.push_back(inner);
    return reach({0, 1});
  }
  if (StringRef(")]}>").contains(first)) {
    close(first);
  } else if (open.back().inAffine) {
    ++open.back().depth;
    return reach({});
  } else if (isAliasOrDialect(token)) {
    if (open.size() > 1 || !skipComments(rest).starts_with('='))
      return reach(aliases.lookup(token));
    defining = &(aliases[token] = {});
  } else if (first == '%' || (first == '@' && open.size() == 1)) {
    // Ops have begun.
    defining = nullptr;
  }
  return Error::success();
}

Error NestingChecker::run() {
  StringRef previous;
  for (rest = skipBlanks(rest); !rest.empty();) {
    nextToken();
    if (!token.starts_with("//")) {
      if (Error error = visitToken(std::exchange(previous, token)))
        return error;
    } else if (open.back().inDialect &&
               token.find_first_of("<>") != StringRef::npos) {
      // MLIR looks for the end without regard to comments, and would go on to
      // parse the rest of this one.
      return createStringError("a comment within a dialect's type or "
                               "attribute cannot hold '<' or '>'");
    }
  }
  return Error::success();
}

Expected<StringRef> mla::prepareText(StringRef text, StringRef filename) {
  text.consume_front("\xEF\xBB\xBF");
  NestingChecker checker(text);
  Error error = checker.run();
  if (!error)
    return text;
  SourceMgr files;
  files.AddNewSourceBuffer(
      MemoryBuffer::getMemBuffer(text, filename,
                                 /*RequiresNullTerminator=*/false),
      SMLoc());
  auto [line, column] = files.getLineAndColumn(checker.position());
  return createStringError(filename + ":" + Twine(line) + ":" + Twine(column) +
                           ": " + toString(std::move(error)));
}
