#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "src/base/os.h"

static brolly_status_t last_error(void) {
  int error = errno;
  brolly_code_t code = BROLLY_IO_ERROR;
  if (error == ENOENT || error == ENOTDIR) code = BROLLY_NOT_FOUND;
  if (error == EACCES || error == EPERM || error == EROFS) code = BROLLY_ACCESS_DENIED;
  if (error == ENOMEM) code = BROLLY_OUT_OF_MEMORY;
  if (error == EBADF) code = BROLLY_INVALID_ARGUMENT;
  char text[128];
  return brolly_error(code, "%s", strerror_r(error, text, sizeof(text)));
}

static brolly_status_t measure_regular_file(int descriptor, uint64_t* out_bytes) {
  *out_bytes = 0;
  struct stat facts;
  if (fstat(descriptor, &facts) != 0) return last_error();
  if (!S_ISREG(facts.st_mode)) return brolly_error(BROLLY_INVALID_ARGUMENT, "not a regular file");
  *out_bytes = (uint64_t)facts.st_size;
  return NULL;
}

brolly_status_t brolly_os_open(const char* path, uint32_t flags, brolly_os_handle_t* out_file) {
  *out_file = -1;
  // Without O_NONBLOCK, opening a pipe would wait for its other end before we could refuse it.
  int mode = O_CLOEXEC | O_NONBLOCK | O_NOCTTY | (flags & BROLLY_OS_CREATE ? O_CREAT : 0);
  if (flags & BROLLY_OS_WRITE) mode |= flags & BROLLY_OS_READ ? O_RDWR : O_WRONLY;
  int descriptor;
  do {
    descriptor = open(path, mode, 0666);
  } while (descriptor < 0 && errno == EINTR);
  uint64_t bytes;
  brolly_status_t status = descriptor < 0 ? last_error() : measure_regular_file(descriptor, &bytes);
  if (!status) {
    *out_file = descriptor;
  } else if (descriptor >= 0) {
    close(descriptor);
  }
  return brolly_status_prefix(status, "cannot open '%s'", path);
}

FILE* brolly_os_create_stream(const char* path) {
  return fopen(path, "we");
}

brolly_status_t brolly_os_duplicate(brolly_os_handle_t handle, brolly_os_handle_t* out_copy) {
  *out_copy = fcntl(handle > INT_MAX || handle < 0 ? -1 : (int)handle, F_DUPFD_CLOEXEC, 3);
  if (*out_copy >= 0) return NULL;
  return brolly_status_prefix(last_error(), "cannot duplicate descriptor %" PRIdPTR, handle);
}

void brolly_os_close(brolly_os_handle_t handle) {
  close((int)handle);
}

brolly_status_t brolly_os_file_bytes(brolly_os_handle_t file, uint64_t* out_bytes) {
  return measure_regular_file((int)file, out_bytes);
}

brolly_status_t brolly_os_move_some(brolly_os_handle_t file, uint64_t offset, void* data,
                                    size_t bytes, bool writing, size_t* out_moved) {
  ssize_t moved;
  do {
    moved = writing ? pwrite((int)file, data, bytes, (off_t)offset)
                    : pread((int)file, data, bytes, (off_t)offset);
  } while (moved < 0 && errno == EINTR);
  if (moved < 0) return last_error();
  *out_moved = (size_t)moved;
  return NULL;
}

void brolly_os_uncache(brolly_os_handle_t file) {
  (void)posix_fadvise((int)file, 0, 0, POSIX_FADV_DONTNEED);
}

brolly_status_t brolly_os_sync(brolly_os_handle_t file) {
  while (fdatasync((int)file) != 0) {
    if (errno != EINTR) return brolly_status_prefix(last_error(), "cannot make the write durable");
  }
  return NULL;
}

brolly_status_t brolly_os_map(brolly_os_handle_t file, size_t bytes, void** out_memory) {
  void* memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, (int)file, 0);
  *out_memory = memory == MAP_FAILED ? NULL : memory;
  return *out_memory ? NULL : brolly_status_prefix(last_error(), "cannot map %zu bytes", bytes);
}

void brolly_os_unmap(void* memory, size_t bytes) {
  munmap(memory, bytes);
}

bool brolly_os_is_forbidden(const char* path) {
  return access(path, R_OK | W_OK) != 0 && errno == EACCES;
}

brolly_status_t brolly_os_real_path(const char* path, char** out_path) {
  *out_path = realpath(path, NULL);
  return *out_path ? NULL : brolly_status_prefix(last_error(), "cannot find '%s'", path);
}
