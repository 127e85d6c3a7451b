// Arguments of reductions, softmax, norms and scans. Each starts with the division of its lines.
#ifndef BROLLY_KERNELS_REDUCE_ARGS_H_
#define BROLLY_KERNELS_REDUCE_ARGS_H_

#include "kernels/reduce/lines.h"
#include "kernels/reduce/order.h"

typedef enum brolly_reduction_t {
  BROLLY_REDUCTION_SUM,
  BROLLY_REDUCTION_PRODUCT,
  BROLLY_REDUCTION_MAX,
  BROLLY_REDUCTION_MIN,
  // The rest are of floats only.
  BROLLY_REDUCTION_SUM_OF_MAGNITUDES,
  BROLLY_REDUCTION_SUM_OF_SQUARES,
  BROLLY_REDUCTION_LOG_SUM_EXP,
} brolly_reduction_t;

typedef enum brolly_reduce_result_t {
  BROLLY_REDUCE_VALUE,
  BROLLY_REDUCE_MEAN,  // of a sum, like the next two
  BROLLY_REDUCE_ROOT,
  BROLLY_REDUCE_LOGARITHM,
  BROLLY_REDUCE_FIRST_INDEX,  // of an extreme
  BROLLY_REDUCE_LAST_INDEX,
} brolly_reduce_result_t;

// What a norm divides by.
typedef enum brolly_norm_kind_t {
  BROLLY_NORM_KIND_RMS,
  BROLLY_NORM_KIND_CENTRED,  // the standard deviation, once it has subtracted the mean
  BROLLY_NORM_KIND_L1,       // this and the next leave a line of zeros as it is
  BROLLY_NORM_KIND_L2,
} brolly_norm_kind_t;

typedef struct brolly_operand_t {
  void* data;
  brolly_type_t type;
  int32_t bytes;  // of an element
} brolly_operand_t;

// The most that any reduction keeps of one part of a line.
#define BROLLY_PARTIAL_BYTES 16

// Where the blocks that share a line meet. The last one to finish joins the partial results.
typedef struct brolly_join_t {
  void* partials;      // [parts, lines]
  uint32_t* counters;  // one for each tile; NULL leaves the partial results to the next launch
} brolly_join_t;

// y has an element for each line.
typedef struct brolly_reduce_t {
  brolly_division_t division;
  brolly_join_t join;
  brolly_operand_t x;
  brolly_operand_t y;
  brolly_key_order_t order;
  int64_t terms;   // that a mean divides by
  int64_t addend;  // added to an integer result, which wraps to `wrap_type` before it goes to y
  brolly_reduction_t reduction;
  brolly_reduce_result_t result;
  brolly_type_t wrap_type;
  int32_t reserved;
} brolly_reduce_t;

// The CPU takes any set of axes in one launch. The division describes the innermost reduced axes
// and the kept ones inside them, and the axes further out are these.
typedef struct brolly_cpu_reduce_t {
  brolly_reduce_t reduce;
  brolly_extent_t kept;
  int64_t kept_strides[BROLLY_MAX_RANK];
  brolly_extent_t reduced;
  int64_t reduced_strides[BROLLY_MAX_RANK];
  int64_t repeats;  // the product of the reduced ones
} brolly_cpu_reduce_t;

// Softmax, with x and y of one type.
typedef struct brolly_softmax_t {
  brolly_division_t division;
  brolly_operand_t x;
  brolly_operand_t y;
  int64_t is_log;
} brolly_softmax_t;

// y = norm(x) * weight + bias. With a skip, x + skip + skip_bias stands for x, and also goes to
// `sum`; the norm sees it before it is rounded. With an inner weight, and then no bias,
// rms(x) * inner_weight stands for x in that sum.
//
// All are floats, and all but x and y may be absent. The weights and biases have an element for
// each position in a line, and `means` and `factors` one for each line. A skip needs rows.
typedef struct brolly_norm_t {
  brolly_division_t division;
  brolly_operand_t x;
  brolly_operand_t inner_weight;
  brolly_operand_t skip;
  brolly_operand_t skip_bias;
  brolly_operand_t sum;
  brolly_operand_t weight;
  brolly_operand_t bias;
  brolly_operand_t y;
  float* means;
  float* factors;  // what each line was multiplied by
  float inner_epsilon;
  float epsilon;
  brolly_norm_kind_t kind;
  int32_t
      has_constant_weights;  // and biases, which can then be read before the previous kernel ends
} brolly_norm_t;

// The map (x - centre) * factor + addend for each line. The centre is apart from the addend so that
// a large mean costs no digits.
typedef struct brolly_affine_t {
  float* centres;  // NULL for zeros
  float* factors;
  float* addends;
} brolly_affine_t;

// Finds the map that normalises each line, for lines that a block cannot hold.
typedef struct brolly_moments_t {
  brolly_division_t division;
  brolly_join_t join;
  brolly_operand_t x;
  brolly_affine_t maps;
  float epsilon;
  brolly_norm_kind_t kind;
  // Leaves the variance as the factor, and as the addend what the centre lacks of the mean.
  int64_t is_raw;
} brolly_moments_t;

// Finds the map under which the exponentials of a line add up to one. Without maps it gives y the
// logarithm of their sum.
typedef struct brolly_log_sum_exp_t {
  brolly_division_t division;
  brolly_join_t join;
  brolly_operand_t x;
  brolly_operand_t y;
  brolly_affine_t maps;
  int64_t is_log;  // the map is that of a log-softmax
} brolly_log_sum_exp_t;

// Joins the raw moments of a group's channels, and gives each channel its map. A line is the
// channels of one group of one image.
typedef struct brolly_group_moments_t {
  brolly_division_t division;
  brolly_affine_t moments;
  brolly_affine_t maps;
  brolly_operand_t scale;  // an element for each channel or each group, like the bias
  brolly_operand_t bias;
  brolly_reciprocal_t groups;
  float epsilon;
  int32_t scales_groups;
} brolly_group_moments_t;

// Running sums or products, with x and y of one type. `partials` is [parts, lines]: the total of
// each part, as a float or in 64 bits.
typedef struct brolly_scan_t {
  brolly_division_t division;
  brolly_operand_t x;
  brolly_operand_t y;
  const void* partials;
  int32_t is_exclusive;
  int32_t multiplies;
} brolly_scan_t;

#endif  // BROLLY_KERNELS_REDUCE_ARGS_H_
