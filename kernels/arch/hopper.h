// Hopper's asynchronous barriers, bulk copies and warpgroup products (sm_90a).
#ifndef BROLLY_KERNELS_ARCH_HOPPER_H_
#define BROLLY_KERNELS_ARCH_HOPPER_H_

#include "kernels/arch/nvidia.h"

// In shared memory. A phase ends once all arrivals, and all bytes that they announced, are in.
typedef uint64_t barrier_t;

DEVICE void barrier_create(barrier_t* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals)
               : "memory");
}

DEVICE void barrier_arrive(barrier_t* barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

DEVICE void barrier_arrive_expecting(barrier_t* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(bytes)
               : "memory");
}

// Arrives once the thread's copy_async calls so far have landed.
DEVICE void barrier_arrive_after_copies(barrier_t* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

// Waits for the end of a phase of that parity. A new barrier counts as having ended an odd one.
DEVICE void barrier_wait(barrier_t* barrier, int parity) {
  asm volatile(
      "{\n.reg .pred ended;\n"
      "retry: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
      "@!ended bra retry;\n}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// Addresses and size are multiples of 16. The bytes count towards the barrier as they land.
DEVICE void copy_bulk(void* shared, const void* global, int bytes, barrier_t* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(shared_address(shared)), "l"(global), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

// Orders ordinary accesses to shared memory before those of bulk copies and warpgroup products.
DEVICE void fence_async_access(void) {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A warpgroup that only copies hands its registers to those that multiply.
template <int REGISTERS>
DEVICE void give_up_registers(void) {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
DEVICE void take_registers(void) {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Comes between writing an operand's registers and the products that read them.
DEVICE void begin_products(void) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void commit_products(void) {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING>
DEVICE void wait_for_products(void) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving accesses to these registers across this point, since it cannot see
// that products in flight use them.
template <int COUNT>
DEVICE void pin_registers(float4 (&values)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT * 4;
              i++) asm volatile("" : "+f"(values[i / 4][i % 4])::"memory");
}

template <int COUNT>
DEVICE void pin_registers(uint4 (&values)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT * 4;
              i++) asm volatile("" : "+r"(values[i / 4][i % 4])::"memory");
}

// Describes rows of 128 swizzled bytes, eight to each aligned kilobyte; longer rows go on in parts,
// `part_bytes` apart. Adding n to the result moves on 16n bytes.
DEVICE uint64_t describe_swizzled(const void* shared, uint32_t part_bytes) {
  return 1ull << 62 | 64ull << 32 | part_bytes >> 4 << 16 | (shared_address(shared) & 0x3ffff) >> 4;
}

#define SUMS_4(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define SUMS_16(i) SUMS_4(i), SUMS_4((i) + 1), SUMS_4((i) + 2), SUMS_4((i) + 3)
#define NAMES_0_TO_15 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_16_TO_31 "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_32_TO_47 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_48_TO_63 "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_64_TO_79 "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(TRANSPOSED ? 0 : 1)

#define WGMMA(shape, registers, ...)                                               \
  if constexpr (__is_same(T, half)) {                                              \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.f16.f16 " registers   \
                 : __VA_ARGS__                                                     \
                 : OPERANDS);                                                      \
  } else {                                                                         \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.bf16.bf16 " registers \
                 : __VA_ARGS__                                                     \
                 : OPERANDS);                                                      \
  }

// Starts C[64][8 TILES] += A[64][16] B[16][8 TILES] by four waves, each with 16 rows. A wave's `a`
// and each of `c` are laid out as in multiply_tiles. `b` describes the rows of B or its transpose.
// T is half or bfloat.
template <bool TRANSPOSED, typename T = half, int TILES>
DEVICE void multiply_wide(uint4 a, uint64_t b, float4 (&c)[TILES]) {
  static_assert(TILES % 4 == 0 && TILES <= 20);
  if constexpr (TILES == 4) {
    WGMMA("m64n32k16", "{" NAMES_0_TO_15 "}, {%16,%17,%18,%19}, %20, 1, 1, 1, %21;", SUMS_16(0))
  } else if constexpr (TILES == 8) {
    WGMMA("m64n64k16",
          "{" NAMES_0_TO_15 "," NAMES_16_TO_31 "}, {%32,%33,%34,%35}, %36, 1, 1, 1, %37;",
          SUMS_16(0), SUMS_16(4))
  } else if constexpr (TILES == 12) {
    WGMMA("m64n96k16",
          "{" NAMES_0_TO_15 "," NAMES_16_TO_31 "," NAMES_32_TO_47
          "}, {%48,%49,%50,%51}, %52, 1, 1, 1, %53;",
          SUMS_16(0), SUMS_16(4), SUMS_16(8))
  } else if constexpr (TILES == 20) {
    WGMMA("m64n160k16",
          "{" NAMES_0_TO_15 "," NAMES_16_TO_31 "," NAMES_32_TO_47 "," NAMES_48_TO_63
          "," NAMES_64_TO_79 "}, {%80,%81,%82,%83}, %84, 1, 1, 1, %85;",
          SUMS_16(0), SUMS_16(4), SUMS_16(8), SUMS_16(12), SUMS_16(16))
  } else {
    WGMMA("m64n128k16",
          "{" NAMES_0_TO_15 "," NAMES_16_TO_31 "," NAMES_32_TO_47 "," NAMES_48_TO_63
          "}, {%64,%65,%66,%67}, %68, 1, 1, 1, %69;",
          SUMS_16(0), SUMS_16(4), SUMS_16(8), SUMS_16(12))
  }
}

#endif  // BROLLY_KERNELS_ARCH_HOPPER_H_
