// The operating system: files, libraries, memory and facts about the host. Paths are UTF-8.
#ifndef BROLLY_BASE_OS_H_
#define BROLLY_BASE_OS_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "src/base/status.h"

#ifdef _WIN32
#define BROLLY_PATH_SEPARATORS "/\\"
#define BROLLY_LIBRARY_FILE(name) name ".dll"
#else
#define BROLLY_PATH_SEPARATORS "/"
#define BROLLY_LIBRARY_FILE(name) "lib" name ".so"
#endif

// The length of the path up to and including its last separator.
size_t brolly_path_folder_length(const char* path);
// True if the path depends on no working directory or current drive.
bool brolly_path_is_absolute(const char* path);

// A file descriptor or a HANDLE. Child processes do not inherit those made here.
typedef intptr_t brolly_os_handle_t;

typedef enum brolly_os_open_flags_t {
  BROLLY_OS_READ = 1,
  BROLLY_OS_WRITE = 2,
  BROLLY_OS_CREATE = 4,
} brolly_os_open_flags_t;

// Refuses anything but a regular file.
brolly_status_t brolly_os_open(const char* path, uint32_t flags, brolly_os_handle_t* out_file);
brolly_status_t brolly_os_duplicate(brolly_os_handle_t handle, brolly_os_handle_t* out_copy);
void brolly_os_close(brolly_os_handle_t handle);
brolly_status_t brolly_os_file_bytes(brolly_os_handle_t file, uint64_t* out_bytes);

// Creates or empties a file, for buffered binary writes. NULL with errno set on failure.
FILE* brolly_os_create_stream(const char* path);

// One read or write, which may be short. It moves nothing at the end of the file.
brolly_status_t brolly_os_move_some(brolly_os_handle_t file, uint64_t offset, void* data,
                                    size_t bytes, bool writing, size_t* out_moved);

// Positional, and all or an error. offset + bytes is at most INT64_MAX.
brolly_status_t brolly_os_read(brolly_os_handle_t file, uint64_t offset, void* data, size_t bytes);
brolly_status_t brolly_os_write(brolly_os_handle_t file, uint64_t offset, const void* data,
                                size_t bytes);
brolly_status_t brolly_os_sync(brolly_os_handle_t file);

// Asks the system to drop its cached copy of the file, where it can.
void brolly_os_uncache(brolly_os_handle_t file);

// Maps the first `bytes` of a file for reading and writing, shared with its other users.
brolly_status_t brolly_os_map(brolly_os_handle_t file, size_t bytes, void** out_memory);
void brolly_os_unmap(void* memory, size_t bytes);

// True if `path` exists and this process may not both read and write it.
bool brolly_os_is_forbidden(const char* path);

// The absolute path with every link followed. The caller frees it with free. Where Windows gives
// no drive letter, the path starts with the volume's device name.
brolly_status_t brolly_os_real_path(const char* path, char** out_path);

// A bare name is searched for as the system does, and never in the working directory. A `resident`
// library stays in the process after it is closed, as GPU drivers must.
brolly_status_t brolly_library_open(const char* name, bool resident, void** out_library);
// True if the process already holds a library of that bare name.
bool brolly_library_is_loaded(const char* name);
// NULL if missing.
void* brolly_library_symbol(void* library, const char* name);
// Accepts NULL.
void brolly_library_close(void* library);

// The absolute path of the library that holds an address, or this code. The caller frees it.
brolly_status_t brolly_library_path_of(const void* address, char** out_path);
brolly_status_t brolly_library_own_path(char** out_path);

// NULL if the variable is unset or empty. UTF-8 on Windows.
const char* brolly_environment(const char* name);

// Aligned to 256, in huge pages where that helps. NULL for lack of memory.
void* brolly_aligned_allocate(size_t bytes);
void brolly_aligned_free(void* memory);

typedef struct brolly_host_t {
  char name[128];
  uint32_t threads;  // that this process may run on
  uint32_t cores;    // physical ones among those, and no more than a container's CPU quota
  uint64_t memory_bytes;
} brolly_host_t;

brolly_host_t brolly_host_describe(void);

// As pthread_atfork. Any handler may be NULL. Does nothing on Windows.
void brolly_os_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

#endif  // BROLLY_BASE_OS_H_
