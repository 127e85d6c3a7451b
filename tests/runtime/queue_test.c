// Promises about order, semaphores, failure and cancellation.
#include "tests/runtime/harness.h"

TEST(promise_01_order) {
  brolly_semaphore_t *go = new_semaphore(), *done = new_semaphore();
  brolly_buffer_t *word = new_word(1), *elsewhere = new_word(1);
  OK(affine(queue, AFTER(go, 1), word, 10, 2));
  OK(affine(queue, SIGNAL(done, 1), word, 10, 3));
  OK(affine(other_queue, NULL, elsewhere, 10, 4));
  OK(IDLE(other_queue));
  CHECK(first_word(elsewhere) == 14 && first_word(word) == 1 && value_of(done) == 0);
  OK(brolly_semaphore_signal(go, 1));
  OK(WAIT(done, 1));
  CHECK(first_word(word) == 123);

  uint64_t ticket;
  OK(brolly_queue_barrier(queue, ticketed(AFTER(done, 2), &ticket)));
  OK(brolly_queue_barrier(queue, SIGNAL(done, 2)));
  FAILS(brolly_semaphore_wait(done, 2, 5 * MILLISECOND), BROLLY_TIMED_OUT);
  brolly_queue_cancel(queue, ticket);
  OK(WAIT(done, 2));
}

TEST(promise_02_visibility) {
  const uint64_t bytes = 16 * KIB;
  brolly_semaphore_t* timeline = new_semaphore();
  brolly_buffer_t* work = new_buffer(BROLLY_MEMORY_DEVICE, bytes);
  brolly_buffer_t* host = new_buffer(BROLLY_MEMORY_HOST, bytes);
  const uint32_t* words = brolly_buffer_address(host);
  for (uint32_t round = 0; round < 8; round++) {
    // The consumer comes first, and its lists are overwritten as soon as it is submitted.
    brolly_order_t* order = ORDER(timeline, 2 * round + 1, timeline, 2 * round + 2);
    OK(brolly_queue_copy(other_queue, order, work, 0, host, 0, bytes));
    memset((void*)order->waits, 0, sizeof(*order->waits));
    memset((void*)order->signals, 0, sizeof(*order->signals));
    OK(fill_words(queue, NULL, work, round));
    OK(affine(queue, SIGNAL(timeline, 2 * round + 1), work, 3, 1));
    OK(WAIT(timeline, 2 * round + 2));
    for (uint64_t i = 0; i < bytes / 4; i++) CHECK(words[i] == 3 * round + 1);
  }
}

TEST(promise_02_a_later_signal_does_not_announce_an_earlier_one) {
  brolly_semaphore_t* timeline = new_semaphore();
  brolly_queue_t* third = new_queue(0);
  brolly_buffer_t* word = new_word(1);
  stall(queue);
  OK(affine(queue, SIGNAL(timeline, 1), word, 10, 2));
  OK(brolly_queue_barrier(other_queue, SIGNAL(timeline, 2)));
  OK(affine(third, ORDER(timeline, 2, timeline, 3), word, 10, 3));
  OK(IDLE(other_queue));
  CHECK(value_of(timeline) == 0 && first_word(word) == 1);
  resume();
  OK(WAIT(timeline, 3));
  CHECK(first_word(word) == 123);
}

TEST(promise_03_timeline) {
  brolly_semaphore_t *timeline = new_semaphore(), *go = new_semaphore();
  OK(brolly_semaphore_signal(timeline, 5));
  FAILS(brolly_semaphore_signal(timeline, 5), BROLLY_INVALID_ARGUMENT);
  FAILS(brolly_semaphore_signal(timeline, 4), BROLLY_INVALID_ARGUMENT);
  FAILS(brolly_queue_barrier(queue, SIGNAL(timeline, 5)), BROLLY_INVALID_ARGUMENT);
  OK(brolly_queue_barrier(queue, ORDER(go, 1, timeline, 9)));
  FAILS(brolly_queue_barrier(other_queue, SIGNAL(timeline, 9)), BROLLY_INVALID_ARGUMENT);
  FAILS_SAYING(brolly_semaphore_signal(timeline, 9), BROLLY_INVALID_ARGUMENT, "yet to signal 9");
  CHECK(value_of(timeline) == 5);
  OK(brolly_semaphore_signal(timeline, 8));
  OK(brolly_semaphore_signal(go, 1));
  OK(WAIT(timeline, 9));

  const uint64_t edges[] = {1ULL << 31, 1ULL << 32, 1ULL << 63, UINT64_MAX - 1};
  for (size_t i = 0; i < BROLLY_COUNT_OF(edges); i++) {
    OK(brolly_queue_barrier(queue, ORDER(timeline, edges[i], timeline, edges[i] + 1)));
    OK(brolly_semaphore_signal(timeline, edges[i] - 1));
    FAILS(brolly_semaphore_wait(timeline, edges[i], 0), BROLLY_TIMED_OUT);
    OK(brolly_semaphore_signal(timeline, edges[i]));
    OK(WAIT(timeline, edges[i] + 1));
  }
  uint64_t value;
  OK(brolly_semaphore_fail(timeline, BROLLY_IO_ERROR, NULL));
  FAILS(brolly_semaphore_query(timeline, &value), BROLLY_IO_ERROR);
  CHECK(value == UINT64_MAX);
}

TEST(promise_04_waits) {
  brolly_semaphore_t *first = new_semaphore(), *second = new_semaphore();
  brolly_timepoint_t points[] = {{first, 3}, {second, 1}};
  size_t index;
  OK(brolly_semaphore_wait_all(NULL, 0, 0));
  OK(brolly_semaphore_wait_any(NULL, 0, 0, NULL));
  FAILS(brolly_semaphore_wait_any(points, 2, 0, &index), BROLLY_TIMED_OUT);
  uint64_t start = brolly_now();
  FAILS(brolly_semaphore_wait(first, 3, 10 * MILLISECOND), BROLLY_TIMED_OUT);
  CHECK(brolly_now() - start >= 10 * MILLISECOND && value_of(first) == 0);
  OK(brolly_queue_barrier(queue, SIGNAL(second, 7)));
  OK(brolly_semaphore_wait_any(points, 2, BROLLY_FOREVER - 1, &index));
  CHECK(index == 1);
  FAILS(brolly_semaphore_wait_all(points, 2, MILLISECOND), BROLLY_TIMED_OUT);
  OK(brolly_queue_barrier(queue, SIGNAL(first, 4)));
  OK(brolly_semaphore_wait_all(points, 2, BROLLY_FOREVER));
  OK(brolly_semaphore_wait_all(points, 2, 0));
}

TEST(promise_05_one_outcome) {
  brolly_semaphore_t *go = new_semaphore(), *first = new_semaphore(), *second = new_semaphore();
  brolly_buffer_t* word = new_word(1);
  brolly_timepoint_t signals[] = {{first, 1}, {second, 0}};
  brolly_order_t* order = AFTER(go, 1);
  order->signals = signals;
  order->signal_count = 2;
  FAILS(affine(queue, order, word, 10, 9), BROLLY_INVALID_ARGUMENT);
  signals[1].value = 1;
  OK(affine(queue, order, word, 10, 2));
  OK(brolly_semaphore_signal(go, 1));
  OK(brolly_semaphore_wait_all(signals, 2, BROLLY_FOREVER));
  CHECK(first_word(word) == 12);

  // With no memory to be had: one operation completes, one is cancelled and one fails.
  OK(brolly_queue_barrier(queue, SIGNAL(first, 2)));
  signals[0].value = signals[1].value = 3;
  order->waits = &(brolly_timepoint_t){go, 2};
  OK(affine(queue, order, word, 10, 9));
  OK(brolly_queue_barrier(other_queue, ORDER(second, 3, go, 5)));
  fail_system_call(1, true);
  OK(WAIT(first, 2));
  brolly_queue_cancel(queue, BROLLY_ALL_OPERATIONS);
  FAILS(WAIT(first, 3), BROLLY_CANCELLED);
  FAILS(WAIT(second, 3), BROLLY_CANCELLED);
  FAILS(WAIT(go, 5), BROLLY_CANCELLED);
  CHECK(failed_system_calls() == 0);
}

static void wait_or_fail(int index, void* semaphore) {
  if (index) {
    FAILS_SAYING(WAIT(semaphore, 3), BROLLY_IO_ERROR, "first cause");
    return;
  }
  usleep(2000);
  OK(brolly_semaphore_fail(semaphore, BROLLY_IO_ERROR, "first cause"));
}

TEST(promise_06_failure) {
  brolly_semaphore_t* timeline = new_semaphore();
  OK(brolly_semaphore_signal(timeline, 2));
  FAILS(brolly_semaphore_fail(timeline, BROLLY_OK, NULL), BROLLY_INVALID_ARGUMENT);
  run_threads(3, wait_or_fail, timeline);
  OK(brolly_semaphore_fail(timeline, BROLLY_INTERNAL, "second cause"));
  FAILS(brolly_semaphore_signal(timeline, 3), BROLLY_IO_ERROR);
  wait_or_fail(1, timeline);
  OK(WAIT(timeline, 2));
}

TEST(promise_07_propagation) {
  brolly_semaphore_t *source = new_semaphore(), *middle = new_semaphore(), *end = new_semaphore();
  brolly_buffer_t* word = new_word(1);
  OK(affine(other_queue, ORDER(middle, 1, end, 1), word, 10, 8));
  OK(affine(queue, ORDER(source, 1, middle, 1), word, 10, 9));
  OK(affine(queue, NULL, word, 10, 2));
  OK(brolly_semaphore_fail(source, BROLLY_IO_ERROR, "the disk is gone"));
  FAILS_SAYING(WAIT(end, 1), BROLLY_IO_ERROR, "the disk is gone");
  OK(IDLE(queue));
  CHECK(first_word(word) == 12);
  OK(affine(queue, AFTER(end, 1), word, 10, 7));
  FAILS(IDLE(queue), BROLLY_IO_ERROR);
  OK(IDLE(queue));

  brolly_semaphore_t *produced = new_semaphore(), *consumed = new_semaphore();
  stall(queue);
  OK(brolly_queue_barrier(queue, SIGNAL(produced, 1)));
  OK(brolly_queue_barrier(other_queue, ORDER(produced, 1, consumed, 1)));
  OK(brolly_semaphore_fail(produced, BROLLY_INTERNAL, NULL));
  resume();
  FAILS(WAIT(consumed, 1), BROLLY_INTERNAL);
}

// A real loss lasts as long as the process.
TEST(promise_08_device_loss) {
  CHECK(run_in_new_process("lose_device") == 0);
}

TEST(promise_09_cancel) {
  brolly_semaphore_t *never = new_semaphore(), *issued = new_semaphore(), *parked = new_semaphore();
  brolly_buffer_t* word = new_word(1);
  uint64_t tickets[2];
  OK(affine(queue, ticketed(SIGNAL(issued, 1), &tickets[0]), word, 10, 2));
  OK(affine(queue, ticketed(ORDER(never, 1, parked, 1), &tickets[1]), word, 10, 9));
  OK(affine(queue, SIGNAL(issued, 2), word, 10, 3));
  for (int i = 0; i < 4; i++) brolly_queue_cancel(queue, tickets[i % 2]);
  FAILS(WAIT(parked, 1), BROLLY_CANCELLED);
  OK(WAIT(issued, 2));
  OK(brolly_semaphore_signal(never, 1));
  OK(IDLE(queue));
  CHECK(first_word(word) == 123);
}

TEST(promise_09_a_running_transfer_stops_between_chunks) {
  const uint64_t bytes = GIB;
  const char* path = pattern_path(0);
  CHECK(truncate(path, bytes) == 0);
  brolly_file_t* file = open_file(path, BROLLY_ACCESS_READ, 0);
  brolly_semaphore_t* done = new_semaphore();
  brolly_buffer_t* target = new_buffer(BROLLY_MEMORY_DEVICE, bytes);
  set_file_trouble(FILES_ARE_SLOW);
  uint64_t calls = file_calls_made();
  OK(brolly_queue_read(queue, SIGNAL(done, 1), file, 0, target, 0, bytes));
  while (file_calls_made() == calls) usleep(100);
  brolly_queue_cancel(queue, BROLLY_ALL_OPERATIONS);
  FAILS(WAIT(done, 1), BROLLY_CANCELLED);
  CHECK(file_calls_made() - calls < bytes / MIB);
}

static void submit_or_make_room(int index, void* go) {
  if (index) {
    OK(brolly_queue_barrier(queue, PATIENTLY));
    return;
  }
  usleep(2000);
  OK(brolly_semaphore_signal(go, 1));
}

TEST(promise_10_back_pressure) {
  queue = new_queue(2);
  brolly_semaphore_t *go = new_semaphore(), *done = new_semaphore();
  uint64_t ticket;
  OK(brolly_queue_barrier(queue, AFTER(go, 1)));
  OK(brolly_queue_barrier(queue, ticketed(SIGNAL(new_semaphore(), 1), &ticket)));
  brolly_order_t* order = SIGNAL(done, 1);
  order->room_timeout_ns = 0;
  FAILS(brolly_queue_barrier(queue, order), BROLLY_WOULD_BLOCK);
  order->room_timeout_ns = MILLISECOND;
  FAILS(brolly_queue_barrier(queue, order), BROLLY_TIMED_OUT);
  brolly_queue_cancel(queue, ticket);
  OK(brolly_queue_barrier(queue, order));
  run_threads(4, submit_or_make_room, go);
  OK(WAIT(done, 1));
}

static atomic_int reentries;

static void submit_from_callback(void* done) {
  OK(brolly_queue_barrier(queue, SIGNAL(done, 1)));
  OK(WAIT(done, 1));
  reentries++;
}

TEST(promise_11_retention) {
  const uint64_t bytes = 4 * KIB;
  brolly_semaphore_t *go = new_semaphore(), *done = new_semaphore(), *link;
  brolly_buffer_t *result = new_buffer(BROLLY_MEMORY_DEVICE, bytes), *pooled, *view;
  brolly_pool_t* pool;
  brolly_file_t* file;
  reentries = 0;
  OK(brolly_semaphore_create(0, &link));
  OK(brolly_pool_create(device, &(brolly_pool_desc_t){sizeof(brolly_pool_desc_t)}, &pool));
  OK(brolly_file_wrap_memory(new_pattern(bytes), bytes, 0, submit_from_callback, new_semaphore(),
                             &file));
  OK(brolly_queue_allocate(queue, AFTER(go, 1), pool, 2 * bytes, &pooled));
  OK(brolly_buffer_view(pooled, bytes, bytes, 0, &view));
  OK(brolly_queue_read(queue, SIGNAL(link, 1), file, 0, view, 0, bytes));
  OK(brolly_queue_copy(other_queue, ORDER(link, 1, done, 1), view, 0, result, 0, bytes));
  brolly_pool_release(pool);
  brolly_buffer_release(pooled);
  brolly_buffer_release(view);
  brolly_file_release(file);
  brolly_semaphore_release(link);
  CHECK(reentries == 0);
  OK(brolly_semaphore_signal(go, 1));
  OK(WAIT(done, 1));
  CHECK(holds_pattern(result, 0, bytes, 0));
  wait_for_count(&reentries, 1);

  // Work with no signal, which nobody waits for, lets go too, but only when it has run.
  atomic_int released = 0;
  brolly_buffer_desc_t desc = {sizeof(desc), bytes};
  OK(brolly_buffer_wrap(device, &desc, brolly_buffer_address(result), count_release, &released,
                        &view));
  stall(queue);
  OK(fill_words(queue, NULL, view, 7));
  brolly_buffer_release(view);
  usleep(5000);
  CHECK(released == 0);
  resume();
  wait_for_count(&released, 1);
  CHECK(first_word(result) == 7);
}

TEST(promise_25_shutdown) {
  brolly_semaphore_t *never = new_semaphore(), *issued = new_semaphore(), *parked = new_semaphore();
  brolly_buffer_t* word = new_word(1);
  atomic_int released = 0;
  brolly_queue_t* doomed;
  brolly_file_t* file;
  OK(brolly_queue_create(device, NULL, &doomed));
  OK(brolly_file_wrap_memory(new_pattern(4), 4, 0, count_release, &released, &file));
  OK(affine(doomed, SIGNAL(issued, 1), word, 10, 2));
  OK(brolly_queue_read(doomed, ORDER(never, 1, parked, 1), file, 0, word, 0, 4));
  brolly_file_release(file);
  brolly_queue_release(doomed);
  OK(brolly_semaphore_wait(issued, 1, 0));
  FAILS(brolly_semaphore_wait(parked, 1, 0), BROLLY_CANCELLED);
  CHECK(released == 1 && first_word(word) == 12 && count_our_threads() > 0);
}

static void release_queue(void* last_queue) {
  brolly_queue_release(last_queue);
  reentries++;
}

TEST(promise_25_a_callback_may_release_the_last_queue) {
  close_fixture();
  static char byte;
  brolly_device_t* only;
  brolly_queue_t* last;
  brolly_semaphore_t* go;
  brolly_buffer_t* buffer;
  brolly_buffer_desc_t desc = {sizeof(desc), 1};
  reentries = 0;
  OK(brolly_device_open(&(brolly_device_desc_t){sizeof(brolly_device_desc_t), settings.backend},
                        &only));
  OK(brolly_queue_create(only, NULL, &last));
  OK(brolly_semaphore_create(0, &go));
  OK(brolly_buffer_wrap(only, &desc, &byte, release_queue, last, &buffer));
  OK(brolly_queue_fill(last, AFTER(go, 1), buffer, 0, 0, &byte, 1));
  brolly_buffer_release(buffer);
  brolly_device_release(only);
  OK(brolly_semaphore_signal(go, 1));
  brolly_semaphore_release(go);
  wait_for_count(&reentries, 1);
}
