// Whole reads and writes, over each system's partial ones.
#include <inttypes.h>

#include "src/base/os.h"

static brolly_status_t move_all(brolly_os_handle_t file, uint64_t offset, char* data, size_t bytes,
                                bool writing) {
  for (size_t done = 0, moved = 0; done < bytes; done += moved) {
    brolly_status_t cause =
        brolly_os_move_some(file, offset + done, data + done, bytes - done, writing, &moved);
    if (!cause && moved) continue;
    if (!cause) {
      cause = brolly_error(BROLLY_IO_ERROR, "the file %s",
                           writing ? "takes no more" : "ends too early");
    }
    return brolly_status_prefix(cause, "cannot %s %zu bytes at offset %" PRIu64,
                                writing ? "write" : "read", bytes - done, offset + done);
  }
  return NULL;
}

brolly_status_t brolly_os_read(brolly_os_handle_t file, uint64_t offset, void* data, size_t bytes) {
  return move_all(file, offset, data, bytes, false);
}

brolly_status_t brolly_os_write(brolly_os_handle_t file, uint64_t offset, const void* data,
                                size_t bytes) {
  return move_all(file, offset, (char*)data, bytes, true);
}
