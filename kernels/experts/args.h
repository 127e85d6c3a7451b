// A mixture of experts: each token goes through the two products of the few experts that its logits
// choose. A token's `k` choices are adjacent. The structs have no padding, since launches are
// compared bytewise.
#ifndef BROLLY_KERNELS_EXPERTS_ARGS_H_
#define BROLLY_KERNELS_EXPERTS_ARGS_H_

#include "kernels/gemm/gemm_args.h"
#include "kernels/items.h"

enum {
  // Routing keeps two words for each expert in shared memory.
  BROLLY_MAX_EXPERTS = 4096,
  // The most choices of a token that a GEMV takes.
  BROLLY_MAX_GEMV_TERMS = 32,
  // The runs that a lane of a row-major GEMV keeps in flight.
  BROLLY_EXPERT_GEMV_LOADS = 4,
  // Of the GEMV of fragments, that fit on a processor.
  BROLLY_FRAGMENT_EXPERT_BLOCKS = 2,
};

typedef struct brolly_choice_t {
  int32_t expert;
  float weight;  // of the expert's result in the token's
} brolly_choice_t;

// Chooses each token's k largest logits; of equal ones the first, and a NaN before all others. The
// weights are their softmax among all logits, unless `weights` gives them. A block takes a token.
typedef struct brolly_route_t {
  const void* logits;   // [tokens, experts]
  const void* weights;  // likewise, or NULL
  brolly_choice_t* choices;
  int32_t tokens;
  int32_t experts;
  int32_t k;
  int32_t normalises;  // the chosen weights are scaled to add up to one
  brolly_type_t type;
  int32_t reserved;
} brolly_route_t;

// Sorted rows that have one expert, and no more of them than a tile of the GEMM takes.
typedef struct brolly_group_t {
  int32_t expert;
  int32_t first_row;
  int32_t end_row;
} brolly_group_t;

// Gives each choice a row, so that an expert's rows are adjacent. Their order among themselves may
// vary from run to run, which no result depends on. It takes one block.
typedef struct brolly_sort_choices_t {
  const brolly_choice_t* choices;
  int32_t* rows;    // of each choice
  int32_t* tokens;  // of each row
  brolly_group_t* groups;
  int32_t* group_count;
  int32_t count;
  int32_t experts;
  brolly_divisor_t k;
  brolly_divisor_t group_rows;
} brolly_sort_choices_t;

// Copies tokens to their sorted rows, each filled up to a whole piece with zeros; or adds up each
// token's rows with their weights. An item is some lanes of a row or of a token.
typedef struct brolly_move_rows_t {
  brolly_work_t work;
  const void* x;
  void* y;
  const int32_t* indices;  // the tokens, or the rows, of brolly_sort_choices_t
  const brolly_choice_t* choices;
  int32_t width;  // of a token
  int32_t pitch;  // of the sorted rows
  int32_t k;
  brolly_type_t type;
} brolly_move_rows_t;

// a = min(function(min(sum, gate_limit)), result_limit), squared if so asked. With a gate, the
// result is a * (clamp(up, -up_limit, up_limit) + beta). SiLU is x * sigmoid(alpha * x).
typedef struct brolly_expert_activation_t {
  brolly_activation_t function;
  float alpha;
  float beta;
  float gate_limit;
  float up_limit;
  float result_limit;
  int32_t squares;
  int32_t gated;  // output c comes from the gate's sum 2c and up's 2c + 1
} brolly_expert_activation_t;

// One of the two products: activation(scale * sum + bias), with a scale and a bias for each expert.
// The experts' matrices are stacked in one packed weight, and their rows of padding give zeros.
typedef struct brolly_expert_product_t {
  const void* packed;
  const void* x;
  void* y;
  const void* bias;     // or NULL, like the next two
  const void* up_bias;  // of a gated product
  const float* scales;  // which `scale` multiplies
  brolly_weight_format_t format;
  brolly_expert_activation_t activation;
  float scale;
  int32_t rows;         // of an expert's matrix
  int32_t packed_rows;  // from one expert to the next
  int32_t bias_pitch;   // likewise
  int32_t bias_step;    // from one output to the next
  int32_t x_pitch;
  int32_t y_pitch;
} brolly_expert_product_t;

// On a GPU. Line block_y() of y is the weighted sum of `terms` adjacent choices, or with no
// `is_weighted` the result of one. Each `x_share` adjacent choices have one row of x.
typedef struct brolly_expert_gemv_t {
  brolly_expert_product_t product;
  const brolly_choice_t* choices;
  // Zero the whole before setting a member.
  union {
    brolly_row_layout_t rows;
    brolly_unit_layout_t units;
  };
  brolly_divisor_t x_share;
  brolly_divisor_t term_loads;  // the runs or units of one term
  int32_t terms;
  int32_t is_weighted;
  int32_t team;  // the lanes that share a pair of row-major rows
  // Of fragments, as in brolly_fragment_gemv_t.
  int32_t tiles_per_block;
  int32_t longer_blocks;
  int32_t reserved;
} brolly_expert_gemv_t;

// The product of each group's rows of x with its expert. x and y are sorted, and aligned to 16
// bytes with their pitches. Every packed row gives an output. The grid has room for the most groups
// that any routing can make, so it depends on shapes alone.
typedef struct brolly_grouped_gemm_t {
  brolly_expert_product_t product;
  const brolly_group_t* groups;
  const int32_t* group_count;
  // Zero the whole before setting a member.
  union {
    brolly_row_layout_t rows;
    brolly_unit_layout_t units;
  };
  brolly_divisor_t column_tiles;
  int32_t sorted_rows;
  int32_t blocks;  // of a persistent kernel, like the stages
  int32_t stages;
  int32_t streamed_rows;  // the CPU streams the weight past groups of up to so many
  int32_t reserved;
} brolly_grouped_gemm_t;

#endif  // BROLLY_KERNELS_EXPERTS_ARGS_H_
