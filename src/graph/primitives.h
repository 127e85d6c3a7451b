// The primitives that ONNX operators are lowered to: their inputs, outputs and parameters.
#ifndef BROLLY_GRAPH_PRIMITIVES_H_
#define BROLLY_GRAPH_PRIMITIVES_H_

#include "kernels/attention/args.h"
#include "kernels/elementwise/map_args.h"
#include "kernels/experts/args.h"
#include "kernels/gemm/args.h"
#include "kernels/items.h"
#include "kernels/movement/args.h"
#include "kernels/recurrent/cell_args.h"
#include "kernels/reduce/args.h"
#include "src/graph/spatial.h"
#include "src/graph/stateful.h"

// A node has one output, and its first input is the data, unless said otherwise.
typedef enum brolly_op_t {
  BROLLY_OP_MAP,        // the inputs of its program, which are broadcast
  BROLLY_OP_RESHAPE,    // (x, shape or axes)
  BROLLY_OP_BIT_CAST,   // (x): the same bytes as another type
  BROLLY_OP_SHAPE,      // (x)
  BROLLY_OP_SPLIT,      // (x, sizes?): one of the pieces
  BROLLY_OP_TRANSPOSE,  // (x)
  BROLLY_OP_SELECT,     // (condition, if true, if false): one whole tensor or the other
  BROLLY_OP_GATHER,     // (x, indices)
  BROLLY_OP_QUANTISED_GATHER,
  BROLLY_OP_LOOKUP,  // (indices): rows of the node's weight
  BROLLY_OP_REDUCE,  // (x, axes?)
  BROLLY_OP_NORM,
  BROLLY_OP_ROTARY,
  BROLLY_OP_HALF_ROTATION,  // (x, cos, sin, cut): see brolly_half_rotation_t; all are broadcast
  BROLLY_OP_PRODUCT,
  BROLLY_OP_EXPERTS,
  BROLLY_OP_ATTENTION,
  BROLLY_OP_PAGED_ATTENTION,
  BROLLY_OP_LENGTH_BOUNDS,  // (bounds): an empty tensor of [most queries, most keys, 0]
  BROLLY_OP_PACKED_ATTENTION,
  BROLLY_OP_SDPA,
  BROLLY_OP_REBATCH,     // see BROLLY_REBATCH_X
  BROLLY_OP_SLICE,       // (x, starts, ends, axes?, steps?)
  BROLLY_OP_EXPAND,      // (x, shape)
  BROLLY_OP_TILE,        // (x, repeats)
  BROLLY_OP_CONCAT,      // (x, ...)
  BROLLY_OP_PAD,         // (x, fill, pads, axes?)
  BROLLY_OP_TRIANGLE,    // (x, fill, diagonal?)
  BROLLY_OP_RANGE,       // (start, limit, delta)
  BROLLY_OP_INDEXED,     // (x, indices): a gather of elements or of slices
  BROLLY_OP_SCATTER,     // (x, indices, updates), with the parameters of INDEXED
  BROLLY_OP_SOFTMAX,     // (x)
  BROLLY_OP_LAYER_NORM,  // (x, weight?, bias?): also gives the means and the inverse deviations
  BROLLY_OP_SCAN,        // (x, axis)
  BROLLY_OP_MATMUL,      // (a, b)
  BROLLY_OP_QUANTISE,    // (x, scales?, zeros?): from floats to codes, or from codes to floats
  BROLLY_OP_CODE_RANGE,  // (x): a scale and a zero point with which uint8 spans x; the codes?
  BROLLY_OP_INTEGER_MATMUL,
  BROLLY_OP_INTEGER_CONV,
  BROLLY_OP_CONV,           // of a channels-last image, like the next three; see spatial.h
  BROLLY_OP_COL2IM,         // (taps, bias?)
  BROLLY_OP_POOL,           // (x)
  BROLLY_OP_BLOCKS,         // (x)
  BROLLY_OP_RESHAPE_IMAGE,  // as RESHAPE, with the channels last on both sides
  BROLLY_OP_CHANNEL_NORM,   // see spatial.h
  BROLLY_OP_RESIZE,         // see spatial.h
  BROLLY_OP_POOL_INDICES,   // (x): of a maximum pool, with channels first like the next three
  BROLLY_OP_GRID_SAMPLE,    // (x, grid)
  BROLLY_OP_ROI_ALIGN,      // (x, regions, their images)
  BROLLY_OP_FOLD,           // (columns, image shape, block shape): col2im
  BROLLY_OP_DEFORM,         // (x, offsets, mask?): a deformable im2col; see spatial.h
  BROLLY_OP_TALLY,          // (mask): how many are true of every 32, and also their bits
  BROLLY_OP_POSITIONS,      // (bits, running tally, its last element, mask): as NonZero gives them
  BROLLY_OP_SORT_SLICES,    // (x): the indices of its slices, in rising order
  BROLLY_OP_MARK_CHANGES,   // (x, order): whether each slice differs from the one before
  BROLLY_OP_NMS,            // for each box of the order, whether it is kept
  BROLLY_OP_TOP_K,          // (x, k): also gives the indices
  BROLLY_OP_CUT,            // (x, lengths): the elements of its pieces, one piece after another
  BROLLY_OP_JOIN,           // (elements, shapes): the tensors of a sequence, concatenated
  BROLLY_OP_LOOP_OPERAND,   // (x, the operand before?): a link in the list of what a loop reads
  BROLLY_OP_LOOP,           // (last operand, most iterations?, whether to start?)
  BROLLY_OP_LOOP_RESULT,    // (loop)
  BROLLY_OP_RECURRENCE,
  BROLLY_OP_LINEAR_ATTENTION,  // see stateful.h, as for the next two
  BROLLY_OP_CAUSAL_CONV,
  BROLLY_OP_GATED_NORM,
  BROLLY_OP_DFT,
  BROLLY_OP_STFT,
  BROLLY_OP_MEL,
  BROLLY_OP_DRAW,          // (): how often the node has run before, in any run of the model
  BROLLY_OP_RANDOM,        // (shape, draw)
  BROLLY_OP_CHOOSE_CLASS,  // (fractions, probabilities, their cumulative sums)
  BROLLY_OP_UPLOAD,        // (x): from the host to the device
  BROLLY_OP_FETCH,         // (x): from the device to the host
  BROLLY_OP_COUNT
} brolly_op_t;

typedef enum brolly_reshape_mode_t {
  BROLLY_RESHAPE_IDENTITY,
  BROLLY_RESHAPE_ZERO_COPIES,  // a 0 in the shape stands for the input's dimension
  BROLLY_RESHAPE_ZERO_IS_ZERO,
  BROLLY_RESHAPE_SQUEEZE,
  BROLLY_RESHAPE_UNSQUEEZE,
  BROLLY_RESHAPE_FLATTEN,
} brolly_reshape_mode_t;

typedef struct brolly_shape_params_t {
  int64_t start;
  int64_t end;
} brolly_shape_params_t;

typedef struct brolly_split_params_t {
  int64_t axis;
  int32_t piece;
  int32_t pieces;
  bool last_may_be_short;  // without sizes
} brolly_split_params_t;

typedef struct brolly_transpose_params_t {
  int32_t rank;  // 0 to reverse the axes, however many
  int32_t permutation[BROLLY_MAX_RANK];
  bool restores_layout;  // see channels_last.h
} brolly_transpose_params_t;

typedef struct brolly_gather_params_t {
  int64_t axis;
  bool picks_one;  // the indices are one constant, so the result may be a view
} brolly_gather_params_t;

enum { BROLLY_TABLE_VALUES, BROLLY_TABLE_INDICES, BROLLY_TABLE_SCALES, BROLLY_TABLE_ZERO_POINTS };

// The table's tensors are constants of the sizes that these imply. See brolly_quantised_gather_t.
typedef struct brolly_table_params_t {
  int64_t rows;
  int64_t width;
  int64_t zero_stride;
  int32_t block;
  int32_t bits;
  int32_t default_zero;
  bool is_signed;
} brolly_table_params_t;

typedef struct brolly_reduce_params_t {
  brolly_reduction_t reduction;
  brolly_reduce_result_t result;
  bool keep_dims;
  bool no_axes_means_none;
  int64_t addend;
} brolly_reduce_params_t;

// Over the last axis; see brolly_norm_t. The outputs are y and, with a skip, the sum. Without a
// skip it is an RMS norm with no bias.
enum {
  BROLLY_NORM_X,
  BROLLY_NORM_WEIGHT,
  BROLLY_NORM_SKIP,
  BROLLY_NORM_INNER_WEIGHT,
  BROLLY_NORM_BIAS,
  BROLLY_NORM_SKIP_BIAS,
};

typedef struct brolly_norm_params_t {
  float epsilon;
  float inner_epsilon;
  brolly_norm_kind_t kind;
} brolly_norm_params_t;

// Without positions the tables are [batch or 1, tokens, pairs].
enum { BROLLY_ROTARY_X, BROLLY_ROTARY_POSITIONS, BROLLY_ROTARY_COS, BROLLY_ROTARY_SIN };

typedef struct brolly_rotary_params_t {
  int32_t heads;  // 0 if a head is as wide as the rotation
  int32_t width;  // 0 for the whole head
  bool interleaved;
  // Unless all 0, positions are [3, batch, tokens], and so many pairs take each of the three.
  int32_t sections[3];
  bool sections_alternate;
} brolly_rotary_params_t;

static inline int32_t brolly_sectioned_pairs(const brolly_rotary_params_t* params) {
  return params->sections[0] + params->sections[1] + params->sections[2];
}

// With the node's weight; see brolly_product_t. The residual is broadcast with the result.
// With a skip, the first four inputs and the second output are those of a whole norm.
enum {
  BROLLY_PRODUCT_X = BROLLY_NORM_X,
  BROLLY_PRODUCT_NORM_WEIGHT = BROLLY_NORM_WEIGHT,
  BROLLY_PRODUCT_SKIP = BROLLY_NORM_SKIP,
  BROLLY_PRODUCT_INNER_WEIGHT = BROLLY_NORM_INNER_WEIGHT,
  BROLLY_PRODUCT_BIAS,
  BROLLY_PRODUCT_RESIDUAL,
};

typedef struct brolly_product_params_t {
  brolly_norm_params_t norm;
  brolly_activation_t activation;
  float scale;  // of the sums, before the bias and any rounding; 0 for none
} brolly_product_params_t;

typedef struct brolly_matmul_params_t {
  float scale;  // likewise
} brolly_matmul_params_t;

// A mixture of experts, with the node's two weights; see kernels/experts/args.h. Biases are
// [experts, stored rows] and scales [experts], and those of the second product follow the first's.
enum {
  BROLLY_EXPERTS_X,
  BROLLY_EXPERTS_LOGITS,
  BROLLY_EXPERTS_WEIGHTS,
  BROLLY_EXPERTS_UP_BIAS,  // if the ups are stored apart
  BROLLY_EXPERTS_BIASES,
  BROLLY_EXPERTS_SCALES = BROLLY_EXPERTS_BIASES + 2,
};

typedef struct brolly_experts_params_t {
  brolly_expert_activation_t activation;
  int32_t k;
  bool normalises;
} brolly_experts_params_t;

// GroupQueryAttention's inputs. The outputs are the result, the present keys and the present
// values.
enum {
  BROLLY_ATTENTION_QUERY,
  BROLLY_ATTENTION_KEY,
  BROLLY_ATTENTION_VALUE,
  BROLLY_ATTENTION_PAST_KEY,
  BROLLY_ATTENTION_PAST_VALUE,
  BROLLY_ATTENTION_LAST_POSITIONS,
  BROLLY_ATTENTION_TOTAL_LENGTH,
  BROLLY_ATTENTION_COS,
  BROLLY_ATTENTION_SIN,
  BROLLY_ATTENTION_POSITIONS,
  BROLLY_ATTENTION_BIAS,
  BROLLY_ATTENTION_HEAD_SINK,
  BROLLY_ATTENTION_KEY_SCALE,
  BROLLY_ATTENTION_VALUE_SCALE,
  BROLLY_ATTENTION_QUERY_NORM_WEIGHT,
  BROLLY_ATTENTION_KEY_NORM_WEIGHT,
  BROLLY_ATTENTION_QUERY_COUNTS,
};

// PagedAttention has those inputs and outputs too, but for these.
enum {
  BROLLY_PAGED_PAST_LENGTHS = BROLLY_ATTENTION_LAST_POSITIONS,
  BROLLY_PAGED_BOUNDS = BROLLY_ATTENTION_TOTAL_LENGTH,  // from BROLLY_OP_LENGTH_BOUNDS
  BROLLY_PAGED_SLOTS = BROLLY_ATTENTION_POSITIONS,
  BROLLY_PAGED_BLOCK_TABLE = BROLLY_ATTENTION_BIAS,
  BROLLY_PAGED_OFFSETS = BROLLY_ATTENTION_QUERY_COUNTS,
};

// Attention within each sequence of a packed batch. Of its parameters the heads and the scale
// count.
enum {
  BROLLY_PACKED_QUERY,  // this and the next two are [tokens, heads, size]
  BROLLY_PACKED_KEY,
  BROLLY_PACKED_VALUE,
  BROLLY_PACKED_OFFSETS,
  BROLLY_PACKED_PADDED,  // its shape is [batch, most tokens of a sequence]
  BROLLY_PACKED_BIAS,
};

typedef struct brolly_attention_params_t {
  int32_t heads;
  int32_t kv_heads;
  int32_t window;
  float scale;  // 0 for 1 / sqrt(head size)
  float softcap;
  float norm_epsilon;
  brolly_kv_coding_t coding;
  bool scales_channels[2];  // of the keys and of the values
  bool is_bidirectional;
  bool rotary_interleaved;
  bool every_position_counts;  // also on a first prompt
  bool smooth_softmax;
  bool cache_is_window;  // see brolly_kv_window_t
} brolly_attention_params_t;

// Scaled dot-product attention; see brolly_sdpa_t. The operands and the masks are broadcast as
// products and sums of them would be.
enum {
  BROLLY_SDPA_QUERY,
  BROLLY_SDPA_KEY,  // transposed: [..., head size, keys]
  BROLLY_SDPA_VALUE,
  BROLLY_SDPA_MASKS,  // and the following
  // See brolly_lengths_kind_t, which its type and its size tell.
  BROLLY_SDPA_LENGTHS = BROLLY_SDPA_MASKS + BROLLY_MAX_MASKS,
  BROLLY_SDPA_PAST,     // its last dimension but one is the first query's position
  BROLLY_SDPA_FACTORS,  // and the following: single numbers that the scale takes in
};

#define BROLLY_SDPA_MAX_FACTORS 4

typedef struct brolly_sdpa_params_t {
  float scale;  // 0 for 1 / sqrt(head size)
  float softcap;
  int32_t before;  // this and the next are negative for no limit
  int32_t after;
  int32_t score_rank;  // 0 for any
  brolly_nan_rule_t nan_rule;
  brolly_mask_rule_t masks[BROLLY_MAX_MASKS];
  bool divides[BROLLY_SDPA_MAX_FACTORS];
  bool groups_heads;       // keys and values may have a fraction of the queries' heads
  bool mask_may_be_short;  // the first, which then hides the keys past its end
} brolly_sdpa_params_t;

// Queries or keys, repeated as a mask repeats the scores while they have another shape. The other
// inputs are read for their shapes: the scores before the first reshape, after it, before the
// second reshape and after that.
enum {
  BROLLY_REBATCH_X,
  BROLLY_REBATCH_SCORES,
  BROLLY_REBATCH_REGROUPED,
  BROLLY_REBATCH_MASKED,
  BROLLY_REBATCH_RESTORED,
};

typedef struct brolly_indexed_params_t {
  int64_t axis;  // or, with tuples, how many axes are the batch
  bool by_tuples;
  bool combines;  // a scatter's updates join what is there, by `reduction`
  brolly_reduction_t reduction;
} brolly_indexed_params_t;

enum { BROLLY_QUANTISE_X, BROLLY_QUANTISE_SCALES, BROLLY_QUANTISE_ZEROS };

typedef struct brolly_quantise_params_t {
  int64_t axis;
  int64_t block;  // 0 if a scale serves a whole slice
  brolly_type_t code_type;
  // Unless 0, x and the zeros are bytes of two codes each, and x has this shape.
  int32_t nibble_rank;
  int64_t nibble_dims[BROLLY_MAX_RANK];
} brolly_quantise_params_t;

// Of a product of codes, or a convolution of a channels-last image of them with a filter as ONNX
// has it. See brolly_integer_epilogue_t. All but the first two may be absent. The residual is
// broadcast with the result, and the output's type says whether that is int32, floats or codes.
enum {
  BROLLY_INTEGER_A,
  BROLLY_INTEGER_B,
  BROLLY_INTEGER_A_ZERO,
  BROLLY_INTEGER_B_ZERO,
  BROLLY_INTEGER_A_SCALE,
  BROLLY_INTEGER_B_SCALE,
  BROLLY_INTEGER_BIAS,
  BROLLY_INTEGER_RESIDUAL,
  BROLLY_INTEGER_INNER_SCALE,
  BROLLY_INTEGER_INNER_ZERO,
  BROLLY_INTEGER_RESIDUAL_SCALE,
  BROLLY_INTEGER_RESIDUAL_ZERO,
  BROLLY_INTEGER_Y_SCALE,
  BROLLY_INTEGER_Y_ZERO,
};

typedef struct brolly_integer_params_t {
  brolly_stencil_params_t stencil;  // of a convolution, like the filter
  brolly_filter_t filter;
  brolly_activation_t activation;
  float scale;  // of the sums; 0 for none
  brolly_type_t inner_type;
  bool residual_is_last;
  bool b_is_symmetric;  // its zero points are the middle code: 0, or 128 of uint8
  bool transposes_b;    // of a product: b is one matrix of [n, k]
} brolly_integer_params_t;

typedef struct brolly_rows_params_t {
  int64_t axis;
  bool joins_axes;  // a row spans all the axes from `axis` on
  bool is_log;
  brolly_norm_kind_t kind;
  float epsilon;
} brolly_rows_params_t;

typedef struct brolly_scan_params_t {
  bool is_exclusive;
  bool is_reversed;
  bool multiplies;
} brolly_scan_params_t;

// NonMaxSuppression's inputs, and then each class's boxes by falling score.
enum {
  BROLLY_NMS_BOXES,
  BROLLY_NMS_SCORES,
  BROLLY_NMS_MOST,
  BROLLY_NMS_IOU_THRESHOLD,
  BROLLY_NMS_SCORE_THRESHOLD,
  BROLLY_NMS_ORDER,
};

// A sequence is two vectors: the elements of its tensors, one tensor after another, and their
// shapes. Each shape takes BROLLY_MAX_RANK numbers, and is padded with -1.
typedef struct brolly_pieces_params_t {
  int64_t axis;
  bool axis_is_new;  // only the whole tensor has it, and its pieces do not
} brolly_pieces_params_t;

enum { BROLLY_LOOP_OPERANDS, BROLLY_LOOP_TRIPS, BROLLY_LOOP_CONDITION };

// The operands are the carried values, then tensors of which each iteration reads one slice along
// the first axis, and then the values that the body captures. The results are the carried values,
// and then tensors that stack one slice from each iteration.
//
// The body takes the iteration's number and then the operands. It gives the results and then, if
// `has_condition`, whether to go on.
typedef struct brolly_loop_t {
  struct brolly_graph_t* body;
  int32_t carried_count;
  int32_t sliced_count;
  int32_t stacked_count;
  bool has_condition;
  struct brolly_shape_t* slice_shapes;  // of the stacked results, as declared
  struct brolly_loop_t* next;           // in the graph that owns the body
} brolly_loop_t;

// See brolly_recurrence_t. The outputs are y, the last h and, of an LSTM, the last c.
enum {
  BROLLY_RECURRENCE_INPUTS,
  BROLLY_RECURRENCE_WEIGHTS,
  BROLLY_RECURRENCE_EXTRAS,
  BROLLY_RECURRENCE_LENGTHS,
  BROLLY_RECURRENCE_H,
  BROLLY_RECURRENCE_C,
};

// As ONNX has them, but that the axis is required and the edges are fp32.
enum { BROLLY_DFT_X, BROLLY_DFT_LENGTH, BROLLY_DFT_AXIS };
enum { BROLLY_STFT_X, BROLLY_STFT_STEP, BROLLY_STFT_WINDOW, BROLLY_STFT_LENGTH };
enum {
  BROLLY_MEL_BANDS,
  BROLLY_MEL_LENGTH,
  BROLLY_MEL_RATE,
  BROLLY_MEL_LOWEST,
  BROLLY_MEL_HIGHEST
};

typedef struct brolly_fourier_params_t {
  bool is_onesided;
  bool is_inverse;
} brolly_fourier_params_t;

typedef struct brolly_random_params_t {
  uint64_t key;
  float parameters[2];  // the bounds, or the mean and the deviation
  bool is_normal;
} brolly_random_params_t;

typedef union brolly_params_t {
  brolly_cell_t cell;
  brolly_linear_params_t linear;
  brolly_causal_params_t causal;
  brolly_gated_norm_params_t gated_norm;
  brolly_fourier_params_t fourier;
  brolly_random_params_t random;
  int64_t* draws;  // in the graph's memory; concurrent runs count it up atomically
  brolly_pieces_params_t pieces;
  bool is_captured;  // of a loop's operand
  brolly_loop_t* loop;
  int32_t result_index;
  brolly_map_program_t map;
  brolly_reshape_mode_t reshape;
  brolly_shape_params_t shape;
  brolly_split_params_t split;
  brolly_transpose_params_t transpose;
  brolly_gather_params_t gather;
  brolly_table_params_t table;
  brolly_reduce_params_t reduce;
  brolly_norm_params_t norm;
  brolly_rotary_params_t rotary;
  brolly_product_params_t product;
  brolly_matmul_params_t matmul;
  brolly_experts_params_t experts;
  brolly_attention_params_t attention;
  brolly_sdpa_params_t sdpa;
  int64_t axis;  // of a concatenation, or of slices
  brolly_pad_mode_t pad;
  bool is_upper;  // of a triangle
  brolly_indexed_params_t indexed;
  brolly_quantise_params_t quantise;
  brolly_integer_params_t integer;
  brolly_rows_params_t rows;
  brolly_scan_params_t scan;
  brolly_conv_params_t conv;
  brolly_col2im_params_t col2im;
  brolly_pool_params_t pool;
  brolly_blocks_params_t blocks;
  brolly_channel_norm_params_t channel_norm;
  brolly_resize_params_t resize;
  brolly_interpolation_t interpolation;
  brolly_bins_t bins;
  brolly_stencil_params_t fold;
  brolly_deform_params_t deform;
  bool boxes_have_centres;
  brolly_top_k_params_t top_k;
} brolly_params_t;

// One operation on input 0 or, if it takes an operand, on inputs 0 and 1.
static inline brolly_map_program_t brolly_map_program(brolly_map_op_t op, brolly_type_t input_type,
                                                      brolly_type_t result_type) {
  return (brolly_map_program_t){
      .steps = {{.op = BROLLY_MAP_LOAD, .type = (uint8_t)input_type},
                {.op = (uint8_t)op,
                 .type = (uint8_t)result_type,
                 .operand = brolly_map_has_operand(op)}},
      .step_count = 2,
  };
}

// Input 1 where the bool of input 0 is true, and input 2 elsewhere.
static inline brolly_map_program_t brolly_select_program(brolly_type_t type) {
  return (brolly_map_program_t){
      .steps = {{.op = BROLLY_MAP_LOAD, .type = BROLLY_TYPE_BOOL},
                {.op = BROLLY_MAP_TEST, .type = BROLLY_TYPE_BOOL},
                {.op = BROLLY_MAP_LOAD, .type = (uint8_t)type, .operand = 1},
                {.op = BROLLY_MAP_CHOOSE, .type = (uint8_t)type, .operand = 2}},
      .step_count = 4,
  };
}

// Of fp16 or bf16.
static inline float brolly_largest_finite(brolly_type_t type) {
  return type == BROLLY_TYPE_F16 ? 65504.0f : 0x1.fep127f;
}

// Casts input 0 from float32 to a 16-bit type. A finite number that is too large becomes the
// largest finite one, so that a mask still gives zero when it is multiplied by zero.
static inline brolly_map_program_t brolly_saturating_program(brolly_type_t type) {
  enum { SINGLE = BROLLY_TYPE_F32, NUMBER = BROLLY_MAP_IMMEDIATE };
  float largest = brolly_largest_finite(type);
  union {
    float numbers[3];
    int32_t bits[3];
  } limits = {{__builtin_inff(), -largest, largest}};
  return (brolly_map_program_t){
      .steps = {{BROLLY_MAP_LOAD, SINGLE},
                {BROLLY_MAP_ABS, SINGLE},
                {BROLLY_MAP_GREATER, BROLLY_TYPE_BOOL, NUMBER, .reversed = 1, limits.bits[0]},
                {BROLLY_MAP_TEST, BROLLY_TYPE_BOOL},
                {BROLLY_MAP_LOAD, SINGLE},
                {BROLLY_MAP_MAX, SINGLE, NUMBER, .immediate = limits.bits[1]},
                {BROLLY_MAP_MIN, SINGLE, NUMBER, .immediate = limits.bits[2]},
                {BROLLY_MAP_CHOOSE, (uint8_t)type}},
      .step_count = 8,
  };
}

#endif  // BROLLY_GRAPH_PRIMITIVES_H_
