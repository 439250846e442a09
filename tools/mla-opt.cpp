// mla-opt, whose body is in the core library.

#include "mla/mla.h"

int main(int argc, char **argv) { return mlaOptMain(argc, argv); }
