//===- Main.cpp - The main function of every tool -------------------------===//
//
// See moefuse_tool in cmake/MoEFuseBinaries.cmake.
//
//===----------------------------------------------------------------------===//

extern "C" int MOEFUSE_TOOL_MAIN(int argc, char **argv);

int main(int argc, char **argv) { return MOEFUSE_TOOL_MAIN(argc, argv); }
