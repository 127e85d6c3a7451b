// On Windows, what a shared handle of D3D12 or Vulkan stands for: a section that starts with this
// record. The contents of a memory object follow it at FAKE_SHARED_HEADER_BYTES.
#ifndef BROLLY_TESTS_FAKE_SHARED_OBJECT_H_
#define BROLLY_TESTS_FAKE_SHARED_OBJECT_H_

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <windows.h>

// Also the alignment of D3D12's allocations.
#define FAKE_SHARED_HEADER_BYTES (64 << 10)

// The high half is not zero, so that a reader of only 32 bits matches nothing.
#define FAKE_LUID(is_hip, device) (((is_hip) ? 0xe00000e000 : 0xc00000c000) + (uint64_t)(device))

typedef enum fake_shared_kind_t {
  FAKE_D3D12_RESOURCE = 1,
  FAKE_D3D12_HEAP,
  FAKE_D3D12_FENCE,
  FAKE_VULKAN_MEMORY,
  FAKE_VULKAN_TIMELINE,
} fake_shared_kind_t;

typedef struct fake_shared_object_t {
  // A fence's. It comes first, since to a fake stream a fence is the address of its value.
  _Atomic uint64_t value;
  // The highest that a signal has been submitted for, and that a wait has.
  _Atomic uint64_t promised;
  _Atomic uint64_t awaited;
  atomic_int imports;
  fake_shared_kind_t kind;
  uint64_t luid;
  uint64_t bytes;
} fake_shared_object_t;

static inline void fake_raise_to(_Atomic uint64_t* counter, uint64_t value) {
  uint64_t seen = *counter;
  while (seen < value && !atomic_compare_exchange_weak(counter, &seen, value)) continue;
}

static inline uint64_t fake_allocation_bytes(uint64_t bytes) {
  return (bytes + FAKE_SHARED_HEADER_BYTES - 1) / FAKE_SHARED_HEADER_BYTES *
         FAKE_SHARED_HEADER_BYTES;
}

static inline char* fake_shared_contents(fake_shared_object_t* object) {
  return (char*)object + FAKE_SHARED_HEADER_BYTES;
}

// NULL if the handle is not a section's. The caller ends the view with UnmapViewOfFile.
static inline fake_shared_object_t* fake_view_shared_object(HANDLE section) {
  return MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, 0);
}

// The caller closes the handle.
static inline HANDLE fake_create_shared_object(fake_shared_kind_t kind, uint64_t luid,
                                               uint32_t bytes) {
  HANDLE section =
      CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0,
                         FAKE_SHARED_HEADER_BYTES + fake_allocation_bytes(bytes), NULL);
  fake_shared_object_t* object = fake_view_shared_object(section);
  if (!object) abort();
  *object =
      (fake_shared_object_t){.kind = kind, .luid = luid, .bytes = fake_allocation_bytes(bytes)};
  UnmapViewOfFile(object);
  return section;
}

#endif  // BROLLY_TESTS_FAKE_SHARED_OBJECT_H_
