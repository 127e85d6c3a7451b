// Promises about queue-ordered allocation.
#include "src/runtime/loans.h"
#include "tests/runtime/harness.h"

static brolly_buffer_t* allocate(brolly_queue_t* on, const brolly_order_t* order,
                                 brolly_pool_t* pool, uint64_t bytes) {
  brolly_buffer_t* buffer;
  OK(brolly_queue_allocate(on, order, pool, bytes, &buffer));
  CHECK(brolly_buffer_address(buffer) && (uintptr_t)brolly_buffer_address(buffer) % 256 == 0);
  return buffer;
}

// Returns the address that the buffer had.
static void* discard(brolly_queue_t* on, const brolly_order_t* order, brolly_buffer_t* buffer) {
  void* address = brolly_buffer_address(buffer);
  OK(brolly_queue_free(on, order, buffer));
  brolly_buffer_release(buffer);
  return address;
}

// Our own pool, and the vendor's where the device has one.
static void with_each_allocator(void (*body)(uint32_t flags)) {
  body(0);
  if (brolly_device_info(device)->vendor_pool_kinds) body(BROLLY_POOL_VENDOR);
}

static void allocate_and_free(uint32_t flags) {
  brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, flags, 0);
  brolly_semaphore_t* timeline = new_semaphore();
  brolly_buffer_t *result = new_word(0), *view;
  brolly_buffer_t* buffer = keep(allocate(queue, ORDER(timeline, 1, timeline, 2), pool, 4));
  OK(brolly_buffer_view(buffer, 0, 4, 0, &view));
  OK(fill_words(other_queue, AFTER(timeline, 2), keep(view), 5));
  OK(brolly_queue_copy(other_queue, NULL, buffer, 0, result, 0, 4));
  FAILS(brolly_queue_free(queue, NULL, view), BROLLY_WRONG_USAGE);
  FAILS(brolly_queue_free(queue, NULL, result), BROLLY_WRONG_USAGE);
  OK(brolly_queue_free(other_queue, SIGNAL(timeline, 3), buffer));
  for (int completed = 0; completed < 2; completed++) {
    FAILS(brolly_queue_free(queue, NULL, buffer), BROLLY_INVALID_STATE);
    FAILS(fill_words(queue, NULL, view, 6), BROLLY_INVALID_STATE);
    if (!completed) OK(brolly_semaphore_signal(timeline, 1));
    OK(WAIT(timeline, 3));
  }
  CHECK(first_word(result) == 5 && statistics_of(pool).used_bytes == 0);
  discard(queue, NULL, allocate(queue, NULL, pool, 0));

  // Work on an allocation that failed fails with it.
  OK(brolly_semaphore_fail(timeline, BROLLY_IO_ERROR, NULL));
  brolly_semaphore_t* done = new_semaphore();
  buffer = keep(allocate(queue, ORDER(timeline, 4, timeline, 5), pool, 4));
  OK(fill_words(queue, SIGNAL(done, 1), buffer, 7));
  FAILS(WAIT(done, 1), BROLLY_IO_ERROR);
}

TEST(promise_16_allocate_and_free) {
  with_each_allocator(allocate_and_free);
}

static void fail_a_free(uint32_t flags) {
  brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, flags, 0);
  brolly_semaphore_t *go = new_semaphore(), *freed = new_semaphore();
  brolly_buffer_t* buffer = allocate(queue, NULL, pool, 4);
  OK(fill_words(queue, NULL, buffer, 5));
  OK(brolly_queue_free(queue, ORDER(go, 1, freed, 1), buffer));
  OK(brolly_semaphore_fail(go, BROLLY_IO_ERROR, NULL));
  FAILS(WAIT(freed, 1), BROLLY_IO_ERROR);
  brolly_buffer_t* next = allocate(queue, NULL, pool, 4);
  OK(fill_words(queue, NULL, next, 6));
  discard(queue, NULL, next);
  OK(IDLE(queue));
  CHECK(first_word(buffer) == 5 && statistics_of(pool).used_bytes == 256);
  brolly_buffer_release(buffer);
  CHECK(statistics_of(pool).used_bytes == 0);
}

TEST(promise_17_failed_free) {
  with_each_allocator(fail_a_free);
}

TEST(promise_18_reuse) {
  brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, 0, MIB);
  brolly_semaphore_t *go = new_semaphore(), *freed = new_semaphore();
  brolly_buffer_t *buffer = allocate(queue, NULL, pool, MIB), *refused;
  void* address = discard(queue, AFTER(go, 1), buffer);
  FAILS(brolly_queue_allocate(other_queue, NULL, pool, 1, &refused), BROLLY_OUT_OF_MEMORY);
  OK(brolly_semaphore_signal(go, 1));
  OK(IDLE(queue));
  buffer = allocate(other_queue, NULL, pool, MIB);
  CHECK(brolly_buffer_address(buffer) == address);
  // On the CPU a free behind a running kernel is parked, so the rest cannot arise.
  if (settings.backend != BROLLY_BACKEND_CPU) stall(queue);
  discard(queue, NULL, buffer);
  if (settings.backend == BROLLY_BACKEND_CPU) return;

  FAILS(brolly_queue_allocate(other_queue, NULL, pool, 1, &refused), BROLLY_OUT_OF_MEMORY);
  buffer = allocate(queue, NULL, pool, KIB);
  discard(queue, NULL, allocate(queue, NULL, pool, 3 * KIB));
  discard(queue, NULL, buffer);
  CHECK(discard(queue, SIGNAL(freed, 1), allocate(queue, NULL, pool, MIB)) == address);
  buffer = allocate(other_queue, AFTER(freed, 1), pool, MIB);
  CHECK(brolly_buffer_address(buffer) == address && value_of(freed) == 0);
  brolly_buffer_release(buffer);
}

static void trim(uint32_t flags) {
  const uint64_t bytes = 32 * MIB;
  brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, flags, 0);
  brolly_buffer_t* buffers[3];
  for (int i = 0; i < 3; i++) buffers[i] = allocate(queue, NULL, pool, bytes);
  discard(queue, NULL, buffers[2]);
  discard(queue, NULL, buffers[1]);
  OK(IDLE(queue));
  CHECK(statistics_of(pool).reserved_bytes == 3 * bytes);
  OK(brolly_pool_set_release_threshold(pool, 2 * bytes));
  OK(IDLE(queue));
  CHECK(statistics_of(pool).reserved_bytes == 2 * bytes);
  OK(brolly_pool_trim(pool, 0));
  CHECK(statistics_of(pool).reserved_bytes == bytes);
  stall(queue);
  discard(queue, NULL, buffers[0]);
  OK(brolly_pool_trim(pool, 0));
  CHECK(statistics_of(pool).reserved_bytes == bytes);
  resume();
  OK(brolly_pool_set_release_threshold(pool, 0));
  OK(IDLE(queue));
  CHECK(statistics_of(pool).reserved_bytes == 0);
}

TEST(promise_19_threshold_and_trim) {
  with_each_allocator(trim);
}

// Only a GPU runs out of memory without harm to the machine.
TEST(promise_19_other_pools_are_trimmed_before_memory_runs_out) {
  uint64_t total = brolly_device_info(device)->memory_bytes;
  brolly_pool_t* hoarder = new_pool(BROLLY_MEMORY_DEVICE, 0, 0);
  brolly_buffer_t* refused;
  discard(queue, NULL, allocate(queue, NULL, hoarder, MIB));
  OK(IDLE(queue));
  FAILS_SAYING(brolly_queue_allocate(queue, NULL, NULL, total + GIB, &refused),
               BROLLY_OUT_OF_MEMORY, "cannot allocate");
  CHECK(statistics_of(hoarder).reserved_bytes == 0);
  if (settings.backend == BROLLY_BACKEND_CPU) return;
  discard(queue, NULL, allocate(queue, NULL, hoarder, total / 5 * 3));
  OK(IDLE(queue));
  discard(queue, NULL, allocate(queue, NULL, NULL, total / 5 * 3));
}

static void meet_the_cap(uint32_t flags) {
  brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, flags, 5 * MIB + 1);
  uint64_t cap = statistics_of(pool).max_bytes;
  CHECK(cap == (flags ? 32 * MIB : 5 * MIB + 256));
  brolly_buffer_t* refused;
  for (uint64_t i = 0; i < scaled(3, 20, 1000); i++) {
    FAILS_SAYING(brolly_queue_allocate(queue, NULL, pool, cap + 1, &refused), BROLLY_OUT_OF_MEMORY,
                 "cap");
    discard(queue, NULL, allocate(queue, NULL, pool, i + 1));
    OK(IDLE(queue));
    brolly_buffer_t* all = allocate(queue, NULL, pool, cap - i % 2);
    FAILS(brolly_queue_allocate(queue, NULL, pool, 1, &refused), BROLLY_OUT_OF_MEMORY);
    CHECK(statistics_of(pool).used_bytes == cap);
    discard(queue, NULL, all);
    OK(IDLE(queue));
    OK(brolly_pool_trim(pool, 0));
  }
}

TEST(promise_20_maximum_size) {
  with_each_allocator(meet_the_cap);
}

static void check_bound(brolly_pool_t* pool) {
  brolly_pool_statistics_t statistics = statistics_of(pool);
  CHECK(statistics.reserved_bytes <= 2 * statistics.peak_used_bytes + 64 * MIB);
}

// The small blocks stay, and must not hold on to the memory that the large one has outgrown.
TEST(promise_19_a_growing_allocation_leaves_little_behind) {
  brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, 0, 0);
  for (uint64_t bytes = 8 * MIB; bytes <= 512 * MIB; bytes += 8 * MIB) {
    discard(queue, NULL, allocate(queue, NULL, pool, bytes));
    OK(IDLE(queue));
    keep(allocate(queue, NULL, pool, bytes / 256));
    check_bound(pool);
  }
}

#define PLACES 24

static void replace(brolly_pool_t* pool, brolly_buffer_t** place, uint64_t bytes) {
  if (*place) discard(queue, NULL, *place);
  OK(IDLE(queue));
  *place = bytes ? allocate(queue, NULL, pool, bytes) : NULL;
}

// Sizes drift upwards, and some blocks live much longer than others.
TEST(promise_19_random_sizes_stay_within_the_bound) {
  for (uint64_t round = 0; round < scaled(4, 4, 100); round++) {
    uint64_t seed = round;
    brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, 0, 0);
    brolly_buffer_t* held[PLACES] = {0};
    for (uint64_t step = 1; step <= 400; step++) {
      uint64_t place = draw(&seed, 1 + draw(&seed, PLACES));
      uint64_t most = step * MIB / 2 >> draw(&seed, 1 + place / 2);
      replace(pool, &held[place], draw(&seed, 4) ? 1 + draw(&seed, most) : 0);
      check_bound(pool);
    }
    for (int place = 0; place < PLACES; place++) replace(pool, &held[place], 0);
    OK(brolly_pool_trim(pool, 0));
    feed_watchdog();
  }
}

TEST(promise_19_a_pool_keeps_and_uses_what_its_threshold_asks_for) {
  brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, 0, 0);
  OK(brolly_pool_set_release_threshold(pool, UINT64_MAX));
  uint64_t total = 0;
  for (uint64_t bytes = 32 * MIB; bytes <= 256 * MIB; bytes += 32 * MIB) {
    discard(queue, NULL, allocate(queue, NULL, pool, bytes));
    OK(IDLE(queue));
    total += bytes;
  }
  brolly_pool_drain(pool, 0);
  keep(allocate(queue, NULL, pool, 1));
  CHECK(statistics_of(pool).reserved_bytes == total);
}

TEST(promise_20_a_capped_pool_grants_what_fits) {
  for (uint64_t cap = 4 * MIB; cap <= GIB; cap *= 16) {
    brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, 0, cap);
    brolly_buffer_t* large = NULL;
    for (uint64_t small = 256; small <= 1024; small += 256) {
      keep(allocate(queue, NULL, pool, 256));
      replace(pool, &large, cap / 4 * 3);
      replace(pool, &large, cap - small);
      replace(pool, &large, 0);
    }
    OK(brolly_pool_trim(pool, 0));
  }
}

TEST(promise_20_random_sizes_are_granted_up_to_a_sixteenth_below_the_cap) {
  const uint64_t cap = 16 * MIB;
  uint64_t seed = 1;
  brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, 0, cap);
  brolly_buffer_t* held[PLACES] = {0};
  for (uint64_t step = 0; step < scaled(500, 500, 100000); step++) {
    brolly_buffer_t** place = &held[draw(&seed, PLACES)];
    replace(pool, place, 0);
    uint64_t room = cap - cap / 16 - statistics_of(pool).used_bytes;
    replace(pool, place, room >> draw(&seed, 12));
  }
  CHECK(statistics_of(pool).peak_reserved_bytes <= cap);
  for (int place = 0; place < PLACES; place++) replace(pool, &held[place], 0);
}

TEST(promise_21_statistics) {
  brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, 0, 0);
  brolly_semaphore_t* go = new_semaphore();
  brolly_buffer_t* small = allocate(queue, AFTER(go, 1), pool, 1);
  brolly_buffer_t* large = allocate(queue, NULL, pool, KIB);
  CHECK(statistics_of(pool).used_bytes == KIB + 256);
  OK(brolly_semaphore_signal(go, 1));
  stall(queue);
  discard(queue, NULL, large);
  CHECK(statistics_of(pool).used_bytes == KIB + 256);
  CHECK(statistics_of(pool).awaiting_free_bytes == (settings.backend ? KIB : 0));
  resume();
  OK(IDLE(queue));
  CHECK(statistics_of(pool).used_bytes == 256 && statistics_of(pool).peak_used_bytes == KIB + 256);
  OK(brolly_pool_reset_peaks(pool));
  brolly_buffer_release(small);
  brolly_pool_statistics_t last = statistics_of(pool);
  CHECK(last.used_bytes == 0 && last.peak_used_bytes == 256);
  CHECK(last.peak_reserved_bytes == last.reserved_bytes && last.reserved_bytes > 0);
}

static void check_zero_init(brolly_memory_kind_t kind, uint32_t flags) {
  brolly_pool_t* pool = new_pool(kind, flags | BROLLY_POOL_ZERO_INIT, 0);
  uint8_t contents[1000], zeros[sizeof(contents)] = {0};
  for (int round = 0; round < 3; round++) {
    brolly_buffer_t* buffer = allocate(queue, NULL, pool, sizeof(contents));
    OK(IDLE(queue));
    read_back(buffer, 0, contents, sizeof(contents));
    assert_memory_equal(contents, zeros, sizeof(contents));
    OK(fill_words(queue, NULL, buffer, ~0U));
    discard(queue, NULL, buffer);
  }
}

// This also shows that each kind of pool which the device advertises works, and no other.
TEST(promise_22_zero_init) {
  const brolly_device_info_t* info = brolly_device_info(device);
  CHECK(info->pool_kinds == 7 && info->vendor_pool_kinds == (settings.backend ? 1 : 0));
  for (int kind = 0; kind < 3; kind++) {
    check_zero_init(kind, 0);
    brolly_pool_desc_t desc = {sizeof(desc), kind, BROLLY_POOL_VENDOR};
    brolly_pool_t* refused;
    if (info->vendor_pool_kinds >> kind & 1) {
      check_zero_init(kind, BROLLY_POOL_VENDOR);
    } else {
      FAILS(brolly_pool_create(device, &desc, &refused), BROLLY_UNSUPPORTED);
    }
  }
}

TEST(promise_23_pools) {
  brolly_pool_t *pools[3], *again;
  for (int kind = 0; kind < 3; kind++) {
    OK(brolly_pool_default(device, kind, &pools[kind]));
    brolly_pool_release(pools[kind]);
    OK(brolly_pool_default(device, kind, &again));
    CHECK(again == pools[kind] && (kind == 0 || again != pools[kind - 1]));
    brolly_pool_release(again);
  }
  brolly_buffer_t* result = keep(allocate(queue, NULL, NULL, 4));
  CHECK(statistics_of(pools[BROLLY_MEMORY_DEVICE]).used_bytes == 256);

  // Shared memory is one address for both sides, and outlives its pool's handle and its own.
  brolly_pool_desc_t desc = {sizeof(desc), BROLLY_MEMORY_SHARED};
  OK(brolly_pool_create(device, &desc, &again));
  brolly_buffer_t* shared = allocate(queue, NULL, again, 4);
  *(uint32_t*)brolly_buffer_address(shared) = 1;
  stall(queue);
  OK(affine(queue, NULL, shared, 10, 2));
  OK(brolly_queue_copy(queue, NULL, shared, 0, result, 0, 4));
  discard(queue, NULL, shared);
  brolly_pool_release(again);
  resume();
  OK(IDLE(queue));
  CHECK(first_word(result) == 12);
}

TEST(promise_23_a_released_pool_waits_for_its_frees) {
  brolly_pool_t* pool;
  OK(brolly_pool_create(device, &(brolly_pool_desc_t){sizeof(brolly_pool_desc_t)}, &pool));
  brolly_buffer_t *buffer = allocate(queue, NULL, pool, 4), *alias;
  brolly_buffer_desc_t desc = {sizeof(desc), 4};
  OK(brolly_buffer_wrap(device, &desc, brolly_buffer_address(buffer), NULL, NULL, &alias));
  stall(queue);
  OK(fill_words(queue, NULL, keep(alias), 1));
  discard(queue, NULL, buffer);
  brolly_pool_release(pool);
  resume();
  OK(IDLE(queue));
}

#define STRESS_QUEUES 8
#define STRESS_THREADS 16
#define HELD 4

typedef struct churn_t {
  brolly_pool_t* pool;
  brolly_queue_t* queues[STRESS_QUEUES];
  brolly_buffer_t* results[STRESS_THREADS];
  brolly_semaphore_t* timelines[STRESS_THREADS];
} churn_t;

// Each buffer is stamped at both ends on one queue, and checked and freed on another. Memory that
// is handed out twice loses a stamp.
static void churn(int index, void* context) {
  const churn_t* shared = context;
  brolly_semaphore_t* timeline = shared->timelines[index];
  brolly_buffer_t* results = shared->results[index];
  const uint8_t* seen = brolly_buffer_address(results);
  uint64_t seed = index, now = value_of(timeline);
  for (uint64_t round = 0; round < scaled(4, 40, 1000000 / STRESS_THREADS / HELD / 3); round++) {
    brolly_buffer_t* held[HELD];
    uint8_t stamps[HELD];
    for (int i = 0; i < HELD; i++) {
      brolly_queue_t* on = shared->queues[draw(&seed, STRESS_QUEUES)];
      uint64_t bits = index == 0 && i == 0 ? scaled(24, 31, 31) : 21;
      uint64_t bytes = 1 + draw(&seed, 1ULL << draw(&seed, bits));
      stamps[i] = (uint8_t)(index * HELD + i + 64 * round);
      held[i] = allocate(on, PATIENTLY, shared->pool, bytes);
      OK(brolly_queue_fill(on, PATIENTLY, held[i], 0, 1, &stamps[i], 1));
      OK(brolly_queue_fill(on, SIGNAL(timeline, now + 1), held[i], bytes - 1, 1, &stamps[i], 1));
      now++;
    }
    for (int i = 0; i < HELD; i++, now++) {
      brolly_queue_t* on = shared->queues[draw(&seed, STRESS_QUEUES)];
      uint64_t last = brolly_buffer_bytes(held[i]) - 1;
      OK(brolly_queue_copy(on, AFTER(timeline, now), held[i], 0, results, 2 * i, 1));
      OK(brolly_queue_copy(on, SIGNAL(timeline, now + 1), held[i], last, results, 2 * i + 1, 1));
      OK(brolly_queue_fill(on, PATIENTLY, held[i], 0, 1, "!", 1));
      discard(on, PATIENTLY, held[i]);
    }
    if (draw(&seed, 8) == 0) OK(brolly_pool_trim(shared->pool, 0));
    if (draw(&seed, 8) == 0) OK(IDLE(shared->queues[0]));
    statistics_of(shared->pool);
    OK(WAIT(timeline, now));
    for (int i = 0; i < 2 * HELD; i++) CHECK(seen[i] == stamps[i / 2]);
  }
}

static void churn_pool(uint32_t flags) {
  churn_t shared = {new_pool(BROLLY_MEMORY_DEVICE, flags, 0)};
  for (int i = 0; i < STRESS_QUEUES; i++) shared.queues[i] = new_queue(0);
  for (int i = 0; i < STRESS_THREADS; i++) {
    shared.results[i] = new_buffer(BROLLY_MEMORY_HOST, 2 * HELD);
    shared.timelines[i] = new_semaphore();
  }
  const uint64_t thresholds[] = {0, 8 * MIB, UINT64_MAX};
  for (size_t i = 0; i < BROLLY_COUNT_OF(thresholds); i++) {
    OK(brolly_pool_set_release_threshold(shared.pool, thresholds[i]));
    run_threads(STRESS_THREADS, churn, &shared);
    for (int j = 0; j < STRESS_QUEUES; j++) OK(IDLE(shared.queues[j]));
    CHECK(statistics_of(shared.pool).used_bytes == 0);
    feed_watchdog();
  }
}

TEST(stress_09_pools) {
  with_each_allocator(churn_pool);
}

TEST(stress_09_growing_sizes_stay_under_a_cap) {
  const uint64_t cap = 64 * MIB;
  brolly_pool_t* pool = new_pool(BROLLY_MEMORY_DEVICE, 0, cap);
  for (uint64_t bytes = 1; bytes <= cap; bytes += bytes / 4 + 1) {
    discard(queue, NULL, allocate(queue, NULL, pool, bytes));
    OK(IDLE(queue));
  }
  CHECK(statistics_of(pool).peak_reserved_bytes <= cap);
}
