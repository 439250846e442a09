// mla-translate, whose body is in the core library.

#include "mla/mla.h"

int main(int argc, char **argv) { return mlaTranslateMain(argc, argv); }
