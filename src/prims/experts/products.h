// The two ways of running one of a mixture's products: a GEMV for each choice, or a GEMM for each
// group of sorted choices. The CPU has only the second, which streams small groups.
#ifndef BROLLY_PRIMS_EXPERTS_PRODUCTS_H_
#define BROLLY_PRIMS_EXPERTS_PRODUCTS_H_

#include "kernels/experts/args.h"
#include "kernels/extent.h"
#include "src/prims/core/emitter.h"
#include "src/prims/core/selector.h"

typedef struct brolly_expert_problem_t {
  brolly_expert_product_t product;
  brolly_loader_t loader;  // how a GPU reads the weight
  int32_t experts;
  int32_t tokens;
  int32_t k;
  bool is_second;  // it has a row of x for each choice, and a token's results are added up
} brolly_expert_problem_t;

static inline int64_t brolly_choice_count(const brolly_expert_problem_t* problem) {
  return (int64_t)problem->tokens * problem->k;
}

static inline bool brolly_is_fp4(brolly_loader_t loader) {
  return loader == BROLLY_LOADER_FP4 || loader == BROLLY_LOADER_PACKED_FP4;
}

// Of one expert's matrix, roughly.
static inline double brolly_expert_bytes(const brolly_expert_product_t* product) {
  const brolly_weight_format_t* format = &product->format;
  double size = brolly_type_size(format->type);
  return (double)product->rows * format->k *
         (format->bits ? format->bits / 8.0 + size / format->block : size);
}

// The most groups that any routing can make.
static inline int64_t brolly_most_groups(const brolly_expert_problem_t* problem,
                                         int64_t group_rows) {
  int64_t choices = brolly_choice_count(problem);
  int64_t used = brolly_min(choices, problem->experts);
  return used + (choices - used) / group_rows;
}

// Without a choice if no GEMV can run the problem.
brolly_selector_t brolly_choose_expert_gemv(const brolly_target_t* target,
                                            const brolly_expert_problem_t* problem);
brolly_status_t brolly_launch_expert_gemv(brolly_emitter_t* emitter,
                                          const brolly_expert_problem_t* problem,
                                          brolly_kernel_id_t kernel,
                                          const brolly_choice_t* choices);

// `group_rows` is the most rows that a group may have, and is lowered to what the choice takes.
brolly_selector_t brolly_choose_grouped_gemm(const brolly_target_t* target,
                                             const brolly_expert_problem_t* problem,
                                             int32_t* group_rows);
brolly_status_t brolly_launch_grouped_gemm(brolly_emitter_t* emitter,
                                           const brolly_expert_problem_t* problem,
                                           brolly_kernel_id_t kernel,
                                           const brolly_sort_choices_t* sort);

#endif  // BROLLY_PRIMS_EXPERTS_PRODUCTS_H_
