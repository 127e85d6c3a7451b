// Streams a file through pooled device memory, a piece at a time, and counts its lines.
//
//   stream_file FILE
//
// One queue loads pieces and another consumes them. Semaphores order the two, so the host only
// submits. Here a piece is consumed by copying it to the host; a kernel would take the copy's
// place.
#include <brolly/brolly.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define PIECE_BYTES ((uint64_t)8 << 20)
#define PIECES_IN_FLIGHT 2

static void check(brolly_status_t status) {
  if (!status) return;
  fprintf(stderr, "stream_file: %s\n", brolly_status_message(status));
  exit(1);
}

// The first GPU of either vendor, or else the CPU.
static brolly_device_t* open_best_device(void) {
  brolly_device_t* device = NULL;
  brolly_device_desc_t desc = {.size = sizeof(desc), .backend = BROLLY_BACKEND_HIP};
  brolly_status_free(brolly_device_open(&desc, &device));
  desc.backend = BROLLY_BACKEND_CUDA;
  if (!device) brolly_status_free(brolly_device_open(&desc, &device));
  desc.backend = BROLLY_BACKEND_CPU;
  if (!device) check(brolly_device_open(&desc, &device));
  return device;
}

static uint64_t piece_bytes(uint64_t file_bytes, uint64_t piece) {
  uint64_t left = file_bytes - piece * PIECE_BYTES;
  return left < PIECE_BYTES ? left : PIECE_BYTES;
}

int main(int count, char** arguments) {
  if (count != 2) {
    fprintf(stderr, "usage: stream_file FILE\n");
    return 2;
  }
  brolly_file_t* file;
  uint64_t file_bytes;
  check(brolly_file_open(arguments[1], BROLLY_ACCESS_READ, 0, &file));
  check(brolly_file_bytes(file, &file_bytes));

  brolly_device_t* device = open_best_device();
  brolly_queue_t *loader, *consumer;
  brolly_semaphore_t *loaded, *consumed;
  brolly_buffer_t* results;
  brolly_buffer_desc_t pinned = {
      .size = sizeof(pinned), .bytes = PIECES_IN_FLIGHT * PIECE_BYTES, .kind = BROLLY_MEMORY_HOST};
  check(brolly_queue_create(device, NULL, &loader));
  check(brolly_queue_create(device, NULL, &consumer));
  check(brolly_semaphore_create(0, &loaded));
  check(brolly_semaphore_create(0, &consumed));
  check(brolly_buffer_allocate(device, &pinned, &results));

  uint64_t pieces = (file_bytes + PIECE_BYTES - 1) / PIECE_BYTES, submitted = 0, lines = 0;
  for (uint64_t piece = 0; piece < pieces; piece++) {
    for (; submitted < pieces && submitted < piece + PIECES_IN_FLIGHT; submitted++) {
      uint64_t bytes = piece_bytes(file_bytes, submitted);
      brolly_timepoint_t is_loaded = {loaded, submitted + 1},
                         is_consumed = {consumed, submitted + 1};
      brolly_order_t load = {.size = sizeof(load), .signals = &is_loaded, .signal_count = 1};
      brolly_order_t consume = {sizeof(consume), &is_loaded, 1, &is_consumed, 1};
      brolly_buffer_t* buffer;
      check(brolly_queue_allocate(loader, NULL, NULL, bytes, &buffer));
      check(brolly_queue_read(loader, &load, file, submitted * PIECE_BYTES, buffer, 0, bytes));
      check(brolly_queue_copy(consumer, &consume, buffer, 0, results,
                              submitted % PIECES_IN_FLIGHT * PIECE_BYTES, bytes));
      check(brolly_queue_free(consumer, NULL, buffer));
      brolly_buffer_release(buffer);  // the operations keep it alive
    }
    // A read that failed shows up here, with its cause.
    check(brolly_semaphore_wait(consumed, piece + 1, BROLLY_FOREVER));
    const char* text =
        (char*)brolly_buffer_address(results) + piece % PIECES_IN_FLIGHT * PIECE_BYTES;
    for (uint64_t i = piece_bytes(file_bytes, piece); i--;) lines += text[i] == '\n';
  }
  printf("%" PRIu64 " lines, through %s\n", lines,
         brolly_backend_name(brolly_device_info(device)->backend));

  brolly_buffer_release(results);
  brolly_semaphore_release(loaded);
  brolly_semaphore_release(consumed);
  brolly_queue_release(loader);
  brolly_queue_release(consumer);
  brolly_file_release(file);
  brolly_device_release(device);
  return 0;
}
