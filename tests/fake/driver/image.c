#include "tests/fake/driver/image.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_NAME 512

static bool is_elf(const void* image) {
  return strncmp(image, ELFMAG, SELFMAG) == 0;
}

static const void* at(const Elf64_Ehdr* elf, size_t offset) {
  return (const char*)elf + offset;
}

static const Elf64_Shdr* sections_of(const Elf64_Ehdr* elf) {
  return at(elf, elf->e_shoff);
}

static const Elf64_Shdr* find_section(const Elf64_Ehdr* elf, const char* prefix, const char* name) {
  char wanted[MAX_NAME];
  snprintf(wanted, sizeof wanted, "%s%s", prefix, name);
  const Elf64_Shdr* sections = sections_of(elf);
  const char* names = at(elf, sections[elf->e_shstrndx].sh_offset);
  for (int i = 0; i < elf->e_shnum; ++i) {
    if (strcmp(names + sections[i].sh_name, wanted) == 0) return &sections[i];
  }
  return NULL;
}

static size_t elf_size(const Elf64_Ehdr* elf) {
  size_t sections_end = elf->e_shoff + (size_t)elf->e_shnum * elf->e_shentsize;
  size_t segments_end = elf->e_phoff + (size_t)elf->e_phnum * elf->e_phentsize;
  return sections_end > segments_end ? sections_end : segments_end;
}

#if FAKE_HIP

static bool serves(const char* target, const chip_t* chip) {
  static const char* const generic_targets[][2] = {
      {"gfx9-4-generic", "gfx942 gfx950"},
      {"gfx10-3-generic", "gfx1030 gfx1031 gfx1036"},
      {"gfx11-generic", "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152"},
      {"gfx12-generic", "gfx1200 gfx1201"},
  };
  for (size_t i = 0; i < COUNT_OF(generic_targets); ++i) {
    if (strcmp(target, generic_targets[i][0]) == 0) {
      return driver.version >= 60400000 && strstr(generic_targets[i][1], chip->name) != NULL;
    }
  }
  return strcmp(target, chip->name) == 0;
}

static const char* find_text(const char* bytes, size_t size, const char* text) {
  for (size_t i = 0, length = strlen(text); i + length <= size; ++i) {
    if (memcmp(bytes + i, text, length) == 0) return bytes + i;
  }
  return NULL;
}

result_t check_image(const void* image, size_t* out_size) {
  static const char triple[] = "amdgcn-amd-amdhsa--";
  const Elf64_Ehdr* elf = image;
  if (!is_elf(image) || elf->e_machine != EM_AMDGPU || elf->e_type != ET_DYN) {
    return refuse(INVALID_IMAGE, "the image is no linked AMD code object");
  }
  // The metadata is MessagePack, in which a string follows a byte that holds its length.
  const Elf64_Shdr* note = find_section(elf, "", ".note");
  const char* found = note ? find_text(at(elf, note->sh_offset), note->sh_size, triple) : NULL;
  if (!found) return refuse(INVALID_IMAGE, "the code object names no target");
  unsigned char tag = (unsigned char)found[-1];
  int length = (tag >> 5 == 5 ? tag & 31 : tag) - (int)strlen(triple);
  char target[MAX_NAME];
  snprintf(target, sizeof target, "%.*s", length, found + strlen(triple));
  if (!serves(target, current_chip())) {
    return refuse(NO_BINARY_FOR_GPU, "code for %s cannot run on %s", target, current_chip()->name);
  }
  *out_size = elf_size(elf);
  return SUCCESS;
}

bool find_in_image(const void* image, const char* name, kernel_needs_t* out_needs) {
  const Elf64_Ehdr* elf = image;
  const Elf64_Shdr* table = find_section(elf, "", ".dynsym");
  if (!table) return false;
  const Elf64_Sym* symbols = at(elf, table->sh_offset);
  const char* names = at(elf, sections_of(elf)[table->sh_link].sh_offset);
  char wanted[MAX_NAME];
  snprintf(wanted, sizeof wanted, "%s.kd", name);
  for (size_t i = 0; i < table->sh_size / sizeof *symbols; ++i) {
    if (strcmp(names + symbols[i].st_name, wanted) != 0) continue;
    const Elf64_Shdr* home = &sections_of(elf)[symbols[i].st_shndx];
    // A kernel descriptor starts with the sizes of shared memory, scratch memory and arguments.
    const int32_t* sizes = at(elf, home->sh_offset + symbols[i].st_value - home->sh_addr);
    *out_needs = (kernel_needs_t){.argument_bytes = sizes[2], .static_shared_bytes = sizes[0]};
    return true;
  }
  return false;
}

#else

// From sm_90 on, a cubin's shared memory section begins with what the system reserves.
#define RESERVED_SHARED_BYTES 1024

// The number moved when the format's version rose to 8.
static int cubin_target(const Elf64_Ehdr* elf) {
  return (int)(elf->e_ident[EI_ABIVERSION] >= 8 ? elf->e_flags >> 8 : elf->e_flags) & 0xff;
}

result_t check_image(const void* image, size_t* out_size) {
  static const char directive[] = "\n.target sm_";
  int chip = current_chip()->major * 10 + current_chip()->minor;
  int target;
  bool runs;
  if (is_elf(image)) {
    const Elf64_Ehdr* elf = image;
    if (elf->e_machine != EM_CUDA) return refuse(INVALID_IMAGE, "the image is no cubin");
    target = cubin_target(elf);
    runs = target / 10 == chip / 10 && target <= chip;
    *out_size = elf_size(elf);
  } else {
    const char* found = strstr(image, directive);
    if (!found) return refuse(INVALID_IMAGE, "the image is neither a cubin nor PTX");
    char* suffix;
    target = (int)strtol(found + strlen(directive), &suffix, 10);
    runs = *suffix == 'a' ? target == chip : target <= chip;
    *out_size = strlen(image) + 1;
  }
  if (runs) return SUCCESS;
  return refuse(NO_BINARY_FOR_GPU, "code for sm_%d cannot run on %s", target, current_chip()->name);
}

// Attributes are a format, an id, and 16 bits that are a value or, in format 4, a payload's length.
static int cubin_argument_bytes(const Elf64_Ehdr* elf, const Elf64_Shdr* attributes) {
  enum { WITH_PAYLOAD = 4, PARAMETER_BANK_SIZE = 0x19 };
  for (size_t offset = 0; offset + 4 <= attributes->sh_size; offset += 4) {
    const unsigned char* attribute = at(elf, attributes->sh_offset + offset);
    int value = attribute[2] | attribute[3] << 8;
    if (attribute[1] == PARAMETER_BANK_SIZE) return value;
    if (attribute[0] == WITH_PAYLOAD) offset += (size_t)value;
  }
  return 0;
}

bool find_in_image(const void* image, const char* name, kernel_needs_t* out_needs) {
  if (!is_elf(image)) {
    char entry[MAX_NAME];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *out_needs = (kernel_needs_t){-1, -1};
    return strstr(image, entry) != NULL;
  }
  const Elf64_Shdr* attributes = find_section(image, ".nv.info.", name);
  if (!attributes) return false;
  const Elf64_Shdr* shared = find_section(image, ".nv.shared.", name);
  int shared_bytes = shared ? (int)shared->sh_size : 0;
  if (cubin_target(image) >= 90 && shared_bytes >= RESERVED_SHARED_BYTES) {
    shared_bytes -= RESERVED_SHARED_BYTES;
  }
  *out_needs = (kernel_needs_t){cubin_argument_bytes(image, attributes), shared_bytes};
  return true;
}

#endif
