// Chooses a GEMM kernel for a GPU, and how to divide the problem among its blocks.
#ifndef BROLLY_PRIMS_GEMM_GEMM_H_
#define BROLLY_PRIMS_GEMM_GEMM_H_

#include "kernels/gemm/gemm_args.h"
#include "src/prims/core/emitter.h"
#include "src/prims/core/selector.h"

// Tensor cores truncate as they accumulate, so their error grows with k. Beyond this it would pass
// 1.5e-5 in split float32, and the parts of a split are added with proper rounding instead.
#define BROLLY_MAX_ACCUMULATED_DEPTH 4608

typedef enum brolly_main_loop_t {
  BROLLY_LOOP_STAGED,
  BROLLY_LOOP_OVERLAPPED,
  BROLLY_LOOP_MULTISTAGE,
  BROLLY_LOOP_WGMMA,
} brolly_main_loop_t;

typedef struct brolly_gemm_row_t {
  brolly_kernel_id_t kernel;
  brolly_main_loop_t loop;
  bool is_split;  // it takes float32 as pairs of bf16
  brolly_type_t type;
  brolly_loader_t loader;
  int32_t m;  // of a tile, like the next two
  int32_t n;
  int32_t depth;
  int32_t threads;
  int32_t slices;    // waves that share each sum
  int32_t stages;    // 0 for as many as fit
  int32_t resident;  // blocks on a processor
  int32_t rate;      // multiply-adds a cycle
} brolly_gemm_row_t;

// Every GEMM kernel, of every chip.
extern const brolly_gemm_row_t brolly_gemm_rows[];
extern const size_t brolly_gemm_row_count;

// What the row's main loop needs for any k. Of the problem, only b's loader and layout count.
int32_t brolly_gemm_shared_bytes(const brolly_target_t* target, const brolly_gemm_t* gemm,
                                 const brolly_gemm_row_t* row, int32_t* out_stages);

typedef struct brolly_gemm_choice_t {
  const brolly_gemm_row_t* row;
  int32_t splits;
  bool joins;  // the last block of each tile adds up its splits, rather than another kernel
} brolly_gemm_choice_t;

// What a choice costs, and its schedule but for the partial sums, for those who have rows of their
// own.
brolly_cost_t brolly_price_gemm(const brolly_target_t* target, const brolly_gemm_t* g,
                                brolly_gemm_choice_t choice);
brolly_schedule_t brolly_schedule_gemm(const brolly_target_t* target, const brolly_gemm_t* g,
                                       brolly_gemm_choice_t choice);

// Offers every kernel that can run the problem, each dearer by `extra` cycles. Returns whether one
// of them is now the cheapest. The problem's schedule is ignored.
bool brolly_offer_gemm(brolly_selector_t* selector, const brolly_gemm_t* gemm, double extra,
                       brolly_gemm_choice_t* out_choice);

// Operands that the kernel cannot read as they lie are copied first.
brolly_status_t brolly_launch_gemm(brolly_emitter_t* emitter, brolly_gemm_t gemm,
                                   brolly_gemm_choice_t choice);

// Both of those, where nothing else competes.
brolly_status_t brolly_emit_gemm(brolly_emitter_t* emitter, const brolly_gemm_t* gemm);

// The same for strided matrices, among the GEMV kernels too. Its k may be zero.
brolly_status_t brolly_emit_strided_product(brolly_emitter_t* emitter, const brolly_gemm_t* gemm);

#endif  // BROLLY_PRIMS_GEMM_GEMM_H_
