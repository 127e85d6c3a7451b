#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include "src/base/os.h"
#include "src/base/text_windows.h"

#define MAX_BYTES_PER_CALL (1U << 30)
#define LONGEST_PATH 32768
#define LONG_PREFIX L"\\\\?\\"
#define LONG_SHARE_PREFIX L"\\\\?\\UNC\\"
#define NT_PREFIX L"\\\\?\\GLOBALROOT"
#define LENGTH_OF(literal) (sizeof(literal) / sizeof(wchar_t) - 1)

// Only an absolute path with the long prefix may exceed MAX_PATH. There is room before `path`.
static const wchar_t* with_long_prefix(wchar_t* path) {
  bool is_share = path[0] == L'\\';
  if (is_share && (path[2] == L'?' || path[2] == L'.')) return path;
  const wchar_t* prefix = is_share ? LONG_SHARE_PREFIX : LONG_PREFIX;
  return wmemcpy(path + (is_share ? 2 : 0) - wcslen(prefix), prefix, wcslen(prefix));
}

static brolly_status_t open_handle(const char* path, DWORD access, DWORD disposition, DWORD flags,
                                   HANDLE* out_handle) {
  wchar_t* wide;
  BROLLY_TRY(brolly_widen(path, &wide));
  wchar_t* room = malloc((LENGTH_OF(LONG_SHARE_PREFIX) + LONGEST_PATH) * sizeof(wchar_t));
  wchar_t* absolute = room ? room + LENGTH_OF(LONG_SHARE_PREFIX) : NULL;
  DWORD length = room ? GetFullPathNameW(wide, LONGEST_PATH, absolute, NULL) : 0;
  *out_handle = CreateFileW(length && length < LONGEST_PATH ? with_long_prefix(absolute) : wide,
                            access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                            disposition, flags, NULL);
  brolly_status_t status = *out_handle == INVALID_HANDLE_VALUE ? brolly_last_error() : NULL;
  free(room);
  free(wide);
  return status;
}

brolly_status_t brolly_os_open(const char* path, uint32_t flags, brolly_os_handle_t* out_file) {
  *out_file = -1;
  DWORD access =
      (flags & BROLLY_OS_READ ? GENERIC_READ : 0) | (flags & BROLLY_OS_WRITE ? GENERIC_WRITE : 0);
  HANDLE file;
  // Windows runs the calls on a handle one at a time unless it is overlapped.
  brolly_status_t status =
      open_handle(path, access, flags & BROLLY_OS_CREATE ? OPEN_ALWAYS : OPEN_EXISTING,
                  FILE_FLAG_OVERLAPPED, &file);
  if (!status && GetFileType(file) != FILE_TYPE_DISK) {
    CloseHandle(file);
    status = brolly_error(BROLLY_INVALID_ARGUMENT, "not a regular file");
  }
  if (!status) *out_file = (intptr_t)file;
  return brolly_status_prefix(status, "cannot open '%s'", path);
}

FILE* brolly_os_create_stream(const char* path) {
  wchar_t* wide;
  brolly_status_free(brolly_widen(path, &wide));
  errno = EINVAL;
  FILE* stream = wide ? _wfopen(wide, L"wbN") : NULL;
  free(wide);
  return stream;
}

brolly_status_t brolly_os_duplicate(brolly_os_handle_t handle, brolly_os_handle_t* out_copy) {
  HANDLE process = GetCurrentProcess(), copy = INVALID_HANDLE_VALUE;
  bool made =
      DuplicateHandle(process, (HANDLE)handle, process, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS);
  *out_copy = (intptr_t)copy;
  return made ? NULL : brolly_status_prefix(brolly_last_error(), "cannot duplicate the handle");
}

void brolly_os_close(brolly_os_handle_t handle) {
  CloseHandle((HANDLE)handle);
}

brolly_status_t brolly_os_file_bytes(brolly_os_handle_t file, uint64_t* out_bytes) {
  LARGE_INTEGER bytes = {0};
  brolly_status_t status = GetFileSizeEx((HANDLE)file, &bytes) ? NULL : brolly_last_error();
  *out_bytes = bytes.QuadPart;
  return status;
}

brolly_status_t brolly_os_move_some(brolly_os_handle_t file, uint64_t offset, void* data,
                                    size_t bytes, bool writing, size_t* out_moved) {
  OVERLAPPED request = {.Offset = (DWORD)offset,
                        .OffsetHigh = (DWORD)(offset >> 32),
                        .hEvent = CreateEventW(NULL, TRUE, FALSE, NULL)};
  if (!request.hEvent) return brolly_last_error();
  DWORD wanted = bytes < MAX_BYTES_PER_CALL ? (DWORD)bytes : MAX_BYTES_PER_CALL, moved = 0;
  bool started = writing ? WriteFile((HANDLE)file, data, wanted, NULL, &request)
                         : ReadFile((HANDLE)file, data, wanted, NULL, &request);
  bool done = (started || GetLastError() == ERROR_IO_PENDING) &&
              GetOverlappedResult((HANDLE)file, &request, &moved, TRUE);
  brolly_status_t status = done || GetLastError() == ERROR_HANDLE_EOF ? NULL : brolly_last_error();
  CloseHandle(request.hEvent);
  *out_moved = moved;
  return status;
}

// Windows has no such request. It keeps the pages on its standby list, which counts as free.
void brolly_os_uncache(brolly_os_handle_t file) {
  (void)file;
}

brolly_status_t brolly_os_sync(brolly_os_handle_t file) {
  if (FlushFileBuffers((HANDLE)file)) return NULL;
  return brolly_status_prefix(brolly_last_error(), "cannot make the write durable");
}

brolly_status_t brolly_os_map(brolly_os_handle_t file, size_t bytes, void** out_memory) {
  HANDLE mapping = CreateFileMappingW((HANDLE)file, NULL, PAGE_READWRITE, 0, 0, NULL);
  *out_memory = mapping ? MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, bytes) : NULL;
  brolly_status_t status = *out_memory ? NULL : brolly_last_error();
  if (mapping) CloseHandle(mapping);
  return brolly_status_prefix(status, "cannot map %zu bytes", bytes);
}

void brolly_os_unmap(void* memory, size_t bytes) {
  (void)bytes;
  UnmapViewOfFile(memory);
}

bool brolly_os_is_forbidden(const char* path) {
  brolly_os_handle_t file;
  brolly_status_t status = brolly_os_open(path, BROLLY_OS_READ | BROLLY_OS_WRITE, &file);
  bool forbidden = brolly_status_code(status) == BROLLY_ACCESS_DENIED;
  if (!status) brolly_os_close(file);
  brolly_status_free(status);
  return forbidden;
}

// By the kernel's name for the volume, which needs no drive letter. `path` is scratch memory.
static brolly_status_t name_without_drive(HANDLE file, wchar_t* path, char** out_path) {
  const DWORD room = LONGEST_PATH - LENGTH_OF(NT_PREFIX);
  wmemcpy(path, NT_PREFIX, LENGTH_OF(NT_PREFIX));
  DWORD length = GetFinalPathNameByHandleW(file, path + LENGTH_OF(NT_PREFIX), room, VOLUME_NAME_NT);
  return length && length < room ? brolly_narrow(path, out_path) : brolly_last_error();
}

// Without the long prefix, which open_handle puts back.
static brolly_status_t name_handle(HANDLE file, char** out_path) {
  wchar_t* path = malloc(LONGEST_PATH * sizeof(wchar_t));
  if (!path) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  DWORD length = GetFinalPathNameByHandleW(file, path, LONGEST_PATH, VOLUME_NAME_DOS);
  brolly_status_t status;
  if (!length || length >= LONGEST_PATH) {
    // An AppContainer may not ask for drive letters, and a RAM disk may have none on record.
    status = name_without_drive(file, path, out_path);
  } else if (wcsncmp(path, LONG_SHARE_PREFIX, LENGTH_OF(LONG_SHARE_PREFIX)) == 0) {
    wchar_t* share = path + LENGTH_OF(LONG_SHARE_PREFIX) - 2;
    share[0] = L'\\';
    status = brolly_narrow(share, out_path);
  } else {
    status = brolly_narrow(path + LENGTH_OF(LONG_PREFIX), out_path);
  }
  free(path);
  return status;
}

brolly_status_t brolly_os_real_path(const char* path, char** out_path) {
  *out_path = NULL;
  HANDLE file;
  // The flag lets a folder be opened too.
  brolly_status_t status = open_handle(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, &file);
  if (!status) {
    status = name_handle(file, out_path);
    CloseHandle(file);
  }
  return brolly_status_prefix(status, "cannot find '%s'", path);
}
