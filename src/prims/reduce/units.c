#include "src/prims/reduce/units.h"

#define ROW(name, chips, types, access, ...) \
  {BROLLY_KERNEL_##name, BROLLY_TYPE_SET_##types, BROLLY_LINE_##access, __VA_ARGS__},

static const brolly_line_row_t reduce_rows[] = {
#include "kernels/reduce/reduce.inc"
};
static const brolly_line_row_t arg_reduce_rows[] = {
#include "kernels/reduce/arg_reduce.inc"
};
static const brolly_line_row_t log_sum_exp_rows[] = {
#include "kernels/reduce/log_sum_exp.inc"
};
static const brolly_line_row_t moments_rows[] = {
#include "kernels/reduce/moments.inc"
};
static const brolly_line_row_t group_moments_rows[] = {
#include "kernels/reduce/group_moments.inc"
};
static const brolly_line_row_t rescale_rows[] = {
#include "kernels/reduce/rescale.inc"
};
static const brolly_line_row_t softmax_rows[] = {
#include "kernels/reduce/softmax.inc"
};
static const brolly_line_row_t norm_rows[] = {
#include "kernels/reduce/norm.inc"
};
static const brolly_line_row_t scan_rows[] = {
#include "kernels/reduce/scan.inc"
};
static const brolly_line_row_t select_rows[] = {
#include "kernels/reduce/select.inc"
};

#define UNIT(name, job, split, instructions, tensors, combinations, cpu)                       \
  const brolly_line_unit_t brolly_unit_##name = {                                              \
      job,     name##_rows,  BROLLY_COUNT_OF(name##_rows), BROLLY_SPLIT_##split, instructions, \
      tensors, combinations, BROLLY_KERNEL_##cpu};

UNIT(reduce, "a reduction", JOINED, 3, 1, 1, cpu_reduce)
UNIT(arg_reduce, "ArgMax or ArgMin", JOINED, 6, 1, 4, cpu_reduce)
UNIT(log_sum_exp, "a sum of exponentials", JOINED, 6, 1, 2, cpu_reduce)
UNIT(moments, "a norm's statistics", JOINED, 6, 1, 3, cpu_moments)
UNIT(group_moments, "a group's statistics", NONE, 60, 1, 2, cpu_group_moments)
UNIT(rescale, "scaling by statistics", STEPS, 6, 2, 0, cpu_rescale)
UNIT(softmax, "softmax", HELD, 10, 2, 2, cpu_softmax)
UNIT(norm, "a norm", HELD, 12, 2, 3, cpu_norm)
UNIT(scan, "a running sum", CARRIED, 16, 2, 3, cpu_scan)
UNIT(select, "TopK", STEPS, 40, 1, 12, cpu_top_k)

brolly_passes_t brolly_plan_passes(const brolly_target_t* target, const brolly_line_unit_t* holding,
                                   const brolly_line_unit_t* measuring,
                                   const brolly_lines_t* lines) {
  brolly_passes_t one = {true, brolly_plan_lines(target, holding, lines)};
  if (one.first.choice.has_choice) return one;
  return (brolly_passes_t){false, brolly_plan_lines(target, measuring, lines),
                           brolly_plan_lines(target, &brolly_unit_rescale, lines)};
}
