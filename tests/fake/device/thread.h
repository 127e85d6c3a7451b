// What the stand-ins for the intrinsics call, from the fiber of a GPU thread.
#ifndef BROLLY_TESTS_FAKE_DEVICE_THREAD_H_
#define BROLLY_TESTS_FAKE_DEVICE_THREAD_H_

#include "tests/fake/device/executor.h"

// Sections that the linker gathers from every kernel. On Windows it names no bounds, but sorts the
// parts of a section by what follows the dollar sign.
#ifdef _WIN32
#define FAKE_KERNELS_SECTION "fake_kernels$m"
#define FAKE_SECTION_BOUNDS(name, flags, type, begin, end)                    \
  __asm__(".pushsection " #name "$a, \"" flags "\"\n.balign 64\n" #begin      \
          ":\n.popsection\n"                                                  \
          ".pushsection " #name "$z, \"" flags "\"\n" #end ":\n.popsection"); \
  __attribute__((visibility("hidden"))) extern type(begin)[], (end)[]
#else
#define FAKE_KERNELS_SECTION "fake_kernels"
// Hidden, or the program's own symbols of these names would be taken.
#define FAKE_SECTION_BOUNDS(name, flags, type, begin, end)                              \
  __attribute__((visibility("hidden"))) extern type(begin)[] __asm__("__start_" #name), \
      (end)[] __asm__("__stop_" #name)
#endif

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

// Runs once all lanes of a wave have asked for it, on the operands of each.
typedef void (*fake_collective_t)(void* const* lanes);

__attribute__((const)) int fake_thread_index(void);
__attribute__((const)) int fake_block_index(int axis);
void fake_block_barrier(void);
void fake_wave_barrier(void);
// Lets other waves run until the condition holds.
void fake_poll(bool (*has_ended)(const void* subject), const void* subject);
void fake_collective(fake_collective_t operation, void* operands);

// Ends the launch. `site` is the kernel's code address, or NULL.
__attribute__((noreturn, format(printf, 2, 3))) void fake_kernel_fault(const void* site,
                                                                       const char* format, ...);

__attribute__((const)) unsigned char* fake_dynamic_shared(void);
// A fault unless the pointer is into the block's shared memory.
uint32_t fake_shared_address(const void* pointer);
void fake_wait_for_previous_kernel(void);
// Only checks that the address is valid.
void fake_prefetch(const void* address);
// A load that may race with an earlier kernel. It gives poison if it does.
int32_t fake_load_racing(const int32_t* address);

// Copies `source_size` bytes and fills the rest with zeros. The target holds poison until a wait.
void fake_copy_async(void* target, const void* source, size_t size, size_t source_size);
void fake_commit_copies(void);
void fake_wait_for_copies(int groups_left);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // BROLLY_TESTS_FAKE_DEVICE_THREAD_H_
