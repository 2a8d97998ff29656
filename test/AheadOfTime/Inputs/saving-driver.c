// The printing driver, which also saves each cubin that it loads in the working
// directory, as 0.cubin, 1.cubin and so on.

#define cuModuleLoadData printLoad
#include "../../Runtime/Inputs/printing-driver.c"
#undef cuModuleLoadData

#include <elf.h>

int cuModuleLoadData(void **module, const void *image) {
  static int count;
  const Elf64_Ehdr *elf = image;
  if (memcmp(image, ELFMAG, SELFMAG) == 0) {
    // One of the two tables comes last.
    size_t sections = elf->e_shoff + elf->e_shnum * elf->e_shentsize;
    size_t segments = elf->e_phoff + elf->e_phnum * elf->e_phentsize;
    char name[32];
    snprintf(name, sizeof(name), "%d.cubin", count++);
    FILE *file = fopen(name, "wb");
    fwrite(image, 1, sections > segments ? sections : segments, file);
    fclose(file);
  }
  return printLoad(module, image);
}
