#include <moefuse/Runtime/ABI.h>

int main(void) { return moefuse_rt_abi_version() != MOEFUSE_RT_ABI_VERSION; }
