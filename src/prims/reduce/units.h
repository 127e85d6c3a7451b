// The units of kernels that work along lines, as candidates for brolly_plan_lines.
#ifndef BROLLY_PRIMS_REDUCE_UNITS_H_
#define BROLLY_PRIMS_REDUCE_UNITS_H_

#include "src/prims/reduce/lines.h"

extern const brolly_line_unit_t brolly_unit_reduce;
extern const brolly_line_unit_t brolly_unit_arg_reduce;
extern const brolly_line_unit_t brolly_unit_log_sum_exp;
extern const brolly_line_unit_t brolly_unit_moments;
extern const brolly_line_unit_t brolly_unit_group_moments;
extern const brolly_line_unit_t brolly_unit_rescale;
extern const brolly_line_unit_t brolly_unit_softmax;
extern const brolly_line_unit_t brolly_unit_norm;
extern const brolly_line_unit_t brolly_unit_scan;
extern const brolly_line_unit_t brolly_unit_select;

// A softmax or norm is one launch if a team can hold a line. Otherwise one measures, and one
// rescales.
typedef struct brolly_passes_t {
  bool is_single;
  brolly_line_plan_t first;
  brolly_line_plan_t second;
} brolly_passes_t;

brolly_passes_t brolly_plan_passes(const brolly_target_t* target, const brolly_line_unit_t* holding,
                                   const brolly_line_unit_t* measuring,
                                   const brolly_lines_t* lines);

#endif  // BROLLY_PRIMS_REDUCE_UNITS_H_
