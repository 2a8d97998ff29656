// Prints why the runtime refuses each spec on its input, one a line.

#include "moefuse/Runtime/ABI.h"

#include <stdio.h>
#include <string.h>

int main(void) {
  char spec[512];
  while (fgets(spec, sizeof(spec), stdin)) {
    spec[strcspn(spec, "\n")] = 0;
    moefuse_rt_kernel kernel = {1, spec, ""};
    if (moefuse_rt_launch(&kernel, NULL, 0, NULL, NULL) == MOEFUSE_RT_OK)
      return 1;
    puts(moefuse_rt_last_error());
  }
  return 0;
}
