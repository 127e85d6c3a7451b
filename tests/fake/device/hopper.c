// The behaviour is that of the PTX manual's mbarrier, cp.async.bulk and wgmma.
#include "tests/fake/device/hopper.h"

#include <string.h>

#include "kernels/arch/bfloat.h"
#include "tests/fake/device/access.h"
#include "tests/fake/device/thread.h"

#define CALLER __builtin_return_address(0)
#define MAX_BARRIERS 64
#define COPY_BYTES 16
#define MAX_COPIES (FAKE_MAX_SHARED_BYTES / COPY_BYTES)
#define MAX_PRODUCTS 64
#define LANES 32

typedef struct barrier_t {
  const void* address;
  int arrivals;
  int missing_arrivals;
  int missing_bytes;
  int parity;  // of the current phase
  fake_clock_t clock;
  fake_clock_t ended_clock;
  int copy_count;
  int due_count;  // the first copies, whose phase has ended
  fake_copy_t copies[MAX_COPIES];
} barrier_t;

typedef struct product_t {
  fake_wgmma_t shape;
  float a[16][16];  // by k, then row
  float* c[LANES];
  uint32_t group;
} product_t;

typedef struct product_queue_t {
  uint32_t done;
  uint32_t started;
  uint32_t groups;
  product_t products[MAX_PRODUCTS];
} product_queue_t;

static barrier_t barriers[MAX_BARRIERS];
static int barrier_count;
static product_queue_t queues[FAKE_MAX_THREADS / LANES];

void fake_hopper_begin_block(void) {
  barrier_count = 0;
  for (int wave = 0; wave < FAKE_MAX_THREADS / LANES; ++wave) {
    queues[wave].done = queues[wave].started;
  }
}

void fake_barrier_create(const void* address, int arrivals) {
  if (fake_shared_address(address) % 8 || barrier_count == MAX_BARRIERS) {
    fake_kernel_fault(CALLER, "creates a misaligned barrier, or more than the fake can hold");
  }
  barrier_t* barrier = &barriers[barrier_count++];
  memset(barrier, 0, offsetof(barrier_t, copies));
  barrier->address = address;
  barrier->arrivals = barrier->missing_arrivals = arrivals;
}

static barrier_t* find_barrier(const void* address) {
  for (int i = barrier_count - 1; i >= 0; --i) {
    if (barriers[i].address == address) return &barriers[i];
  }
  fake_kernel_fault(NULL, "uses a barrier that was not created");
}

static void end_phase_if_complete(barrier_t* barrier) {
  if (barrier->missing_arrivals || barrier->missing_bytes) return;
  barrier->missing_arrivals = barrier->arrivals;
  barrier->parity ^= 1;
  barrier->ended_clock = barrier->clock;
  barrier->due_count = barrier->copy_count;
}

void fake_barrier_arrive(const void* address, int expected_bytes) {
  barrier_t* barrier = find_barrier(address);
  if (--barrier->missing_arrivals < 0) fake_kernel_fault(CALLER, "arrives at a full barrier");
  barrier->missing_bytes += expected_bytes;
  fake_access_release(&barrier->clock);
  end_phase_if_complete(barrier);
}

static void hand_over_copy(barrier_t* barrier, const fake_copy_t* copy) {
  if (barrier->copy_count == MAX_COPIES) fake_kernel_fault(NULL, "never waits for its copies");
  barrier->copies[barrier->copy_count++] = *copy;
}

void fake_barrier_arrive_after_copies(const void* address) {
  barrier_t* barrier = find_barrier(address);
  for (fake_copy_t copy; fake_access_take_copy(&copy);) hand_over_copy(barrier, &copy);
  fake_barrier_arrive(address, 0);
}

void fake_copy_bulk(void* target, const void* source, int bytes, const void* address) {
  barrier_t* barrier = find_barrier(address);
  if (bytes < COPY_BYTES) fake_kernel_fault(CALLER, "copies %d bytes in bulk", bytes);
  fake_access_start_copy(target, source, (size_t)bytes, (size_t)bytes, CALLER);
  for (int at = 0; at < bytes; at += COPY_BYTES) {
    fake_copy_t copy = {.target = (unsigned char*)target + at, .size = COPY_BYTES};
    memcpy(copy.bytes, (const char*)source + at, COPY_BYTES);
    hand_over_copy(barrier, &copy);
  }
  barrier->missing_bytes -= bytes;
  end_phase_if_complete(barrier);
}

typedef struct phase_t {
  const barrier_t* barrier;
  int parity;
} phase_t;

static bool has_ended(const void* subject) {
  const phase_t* phase = subject;
  return phase->barrier->parity != phase->parity;
}

void fake_barrier_wait(const void* address, int parity) {
  barrier_t* barrier = find_barrier(address);
  fake_poll(has_ended, &(phase_t){barrier, parity});
  fake_access_acquire(&barrier->ended_clock);
  if (!barrier->due_count) return;
  for (int i = 0; i < barrier->due_count; ++i) fake_access_land_for_all(&barrier->copies[i]);
  barrier->copy_count -= barrier->due_count;
  memmove(barrier->copies, barrier->copies + barrier->due_count,
          (size_t)barrier->copy_count * sizeof(fake_copy_t));
  barrier->due_count = 0;
}

static product_queue_t* own_queue(void) {
  return &queues[fake_current_thread / LANES];
}

void fake_wgmma_start(fake_wgmma_t* operands) {
  product_queue_t* queue = own_queue();
  if (queue->started - queue->done == MAX_PRODUCTS) {
    fake_kernel_fault(CALLER, "has more products in flight than the fake can hold");
  }
  if (operands->b >> 62 != 1) fake_kernel_fault(CALLER, "uses a swizzle that the fake lacks");
  product_t* product = &queue->products[queue->started % MAX_PRODUCTS];
  int lane = fake_current_thread % LANES;
  for (int i = 0; i < 8; ++i) {
    product->a[lane % 4 * 2 + i / 4 * 8 + i % 2][lane / 4 + i / 2 % 2 * 8] = operands->a[i];
  }
  product->c[lane] = operands->c;
  // Lanes run in order, so this is the last.
  if (lane == LANES - 1) {
    product->shape = *operands;
    product->group = queue->groups;
    ++queue->started;
  }
  fake_wave_barrier();
}

void fake_wgmma_commit(void) {
  if (fake_current_thread % LANES == LANES - 1) ++own_queue()->groups;
  fake_wave_barrier();
}

// Eight elements of a row of the matrix that the descriptor points at.
static void read_piece(const fake_wgmma_t* shape, uint32_t row, uint32_t piece, float* out) {
  uint32_t start = (uint32_t)(shape->b & 0x3fff) << 4;
  uint32_t part_bytes = (uint32_t)(shape->b >> 16 & 0x3fff) << 4;
  uint32_t eight_rows_bytes = (uint32_t)(shape->b >> 32 & 0x3fff) << 4;
  uint32_t address =
      start + piece / 8 * part_bytes + row / 8 * eight_rows_bytes + row % 8 * 128 + piece % 8 * 16;
  const void* values = fake_access_read_shared(address ^ (address >> 3 & 0x70), 16);
  for (int i = 0; i < 8; ++i) {
    out[i] = shape->is_bfloat ? float_from_bf16(((const uint16_t*)values)[i])
                              : (float)((const _Float16*)values)[i];
  }
}

// Adds the product's eight columns from 8 * tile on.
static void multiply_tile(const product_t* product, uint32_t tile) {
  const fake_wgmma_t* shape = &product->shape;
  float b[128];
  for (uint32_t i = 0; i < 16; ++i) {
    read_piece(shape, shape->is_k_major ? tile * 8 + i / 2 : i, shape->is_k_major ? i % 2 : tile,
               b + (size_t)i * 8);
  }
  for (int column = 0; column < 8; ++column) {
    float sums[16] = {0};
    for (int k = 0; k < 16; ++k) {
      float factor = b[shape->is_k_major ? column * 16 + k : k * 8 + column];
      for (int row = 0; row < 16; ++row) sums[row] += product->a[k][row] * factor;
    }
    for (int row = 0; row < 16; ++row) {
      product->c[row % 8 * 4 + column / 2][tile * 4 + row / 8 * 2 + column % 2] += sums[row];
    }
  }
}

void fake_wgmma_wait(int groups_left) {
  product_queue_t* queue = own_queue();
  for (; fake_current_thread % LANES == LANES - 1 && queue->done != queue->started; ++queue->done) {
    const product_t* product = &queue->products[queue->done % MAX_PRODUCTS];
    if (queue->groups - product->group <= (uint32_t)groups_left) break;
    for (int tile = 0; tile < product->shape.columns / 8; ++tile) {
      multiply_tile(product, (uint32_t)tile);
    }
  }
  fake_wave_barrier();
}
