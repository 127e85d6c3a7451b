// The primitives that ONNX operators are lowered to: their inputs, outputs and parameters.
#ifndef BROLLY_GRAPH_PRIMITIVES_H_
#define BROLLY_GRAPH_PRIMITIVES_H_

#include "kernels/args/general.h"
#include "kernels/args/map.h"
#include "kernels/args/product.h"
#include "src/graph/spatial.h"

// A node has one output, and its first input is the data, unless said otherwise.
typedef enum brolly_op_t {
  BROLLY_OP_MAP,        // the inputs of its program, which are broadcast
  BROLLY_OP_RESHAPE,    // (x, shape or axes)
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
  BROLLY_OP_PRODUCT,
  BROLLY_OP_ATTENTION,
  BROLLY_OP_DOT_ATTENTION,
  BROLLY_OP_SLICE,          // (x, starts, ends, axes?, steps?)
  BROLLY_OP_EXPAND,         // (x, shape)
  BROLLY_OP_TILE,           // (x, repeats)
  BROLLY_OP_CONCAT,         // (x, ...)
  BROLLY_OP_PAD,            // (x, fill, pads, axes?)
  BROLLY_OP_TRIANGLE,       // (x, fill, diagonal?)
  BROLLY_OP_RANGE,          // (start, limit, delta)
  BROLLY_OP_INDEXED,        // (x, indices, updates?): a gather or, with updates, a scatter
  BROLLY_OP_SOFTMAX,        // (x)
  BROLLY_OP_LAYER_NORM,     // (x, weight?, bias?): also gives the means and the inverse deviations
  BROLLY_OP_SCAN,           // (x, axis)
  BROLLY_OP_MATMUL,         // (a, b)
  BROLLY_OP_QUANTISE,       // (x, scales?, zeros?): from floats to codes, or from codes to floats
  BROLLY_OP_CONV,           // of a channels-last image, like the next three; see spatial.h
  BROLLY_OP_OVERLAP,        // (taps, bias?)
  BROLLY_OP_POOL,           // (x)
  BROLLY_OP_BLOCKS,         // (x)
  BROLLY_OP_RESHAPE_IMAGE,  // as RESHAPE, with the channels last on both sides
  BROLLY_OP_CHANNEL_NORM,   // see spatial.h
  BROLLY_OP_RESIZE,         // see spatial.h
  BROLLY_OP_TOP_K,          // (x, k): also gives the indices
  BROLLY_OP_UPLOAD,         // (x): from the host to the device
  BROLLY_OP_FETCH,          // (x): from the device to the host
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

// Over the last axis; see brolly_norm_t. The outputs are y and, with a skip, the sum.
enum { BROLLY_NORM_X, BROLLY_NORM_WEIGHT, BROLLY_NORM_SKIP, BROLLY_NORM_INNER_WEIGHT };

typedef struct brolly_norm_params_t {
  float epsilon;
  float inner_epsilon;
} brolly_norm_params_t;

// Without positions the tables are [batch or 1, tokens, pairs].
enum { BROLLY_ROTARY_X, BROLLY_ROTARY_POSITIONS, BROLLY_ROTARY_COS, BROLLY_ROTARY_SIN };

typedef struct brolly_rotary_params_t {
  int32_t heads;  // 0 if a head is as wide as the rotation
  int32_t width;  // 0 for the whole head
  bool interleaved;
} brolly_rotary_params_t;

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
} brolly_product_params_t;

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
};

typedef struct brolly_attention_params_t {
  int32_t heads;
  int32_t kv_heads;
  int32_t window;
  float scale;  // 0 for 1 / sqrt(head size)
  float softcap;
  float norm_epsilon;
  bool rotary_interleaved;
  bool every_position_counts;  // also on a first prompt
  bool smooth_softmax;
  bool cache_is_window;  // see brolly_window_cache_t
} brolly_attention_params_t;

// softmax(query key + mask) value; see brolly_dot_attention_t. The first four are broadcast as
// products and sums of them would be.
enum {
  BROLLY_DOT_QUERY,
  BROLLY_DOT_KEY,  // transposed: [..., head size, keys]
  BROLLY_DOT_VALUE,
  BROLLY_DOT_MASK,
  // The kernel's `filled` if int64. Otherwise its `ends`, and then `starts` if twice as long.
  BROLLY_DOT_LENGTHS,
  BROLLY_DOT_PAST,     // its last dimension but one is the first query's position
  BROLLY_DOT_FACTORS,  // and the following: single numbers that the scale takes in
};

#define BROLLY_DOT_MAX_FACTORS 4

typedef struct brolly_dot_attention_params_t {
  float scale;  // 0 for 1 / sqrt(head size)
  float softcap;
  int32_t before;  // this and the next are negative for no limit
  int32_t after;
  int32_t score_rank;  // 0 for any
  bool divides[BROLLY_DOT_MAX_FACTORS];
  bool groups_heads;       // keys and values may have a fraction of the queries' heads
  bool mask_may_be_short;  // and then hides the keys past its end
} brolly_dot_attention_params_t;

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

typedef struct brolly_rows_params_t {
  int64_t axis;
  bool joins_axes;  // a row spans all the axes from `axis` on, as a layer norm's always does
  bool is_log;
  bool is_centred;
  float epsilon;
} brolly_rows_params_t;

typedef struct brolly_scan_params_t {
  bool is_exclusive;
  bool is_reversed;
} brolly_scan_params_t;

typedef union brolly_params_t {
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
  brolly_attention_params_t attention;
  brolly_dot_attention_params_t dot_attention;
  int64_t axis;  // of a concatenation
  brolly_pad_mode_t pad;
  bool is_upper;  // of a triangle
  brolly_indexed_params_t indexed;
  brolly_quantise_params_t quantise;
  brolly_rows_params_t rows;
  brolly_scan_params_t scan;
  brolly_conv_params_t conv;
  brolly_overlap_params_t overlap;
  brolly_pool_params_t pool;
  brolly_blocks_params_t blocks;
  brolly_channel_norm_params_t channel_norm;
  brolly_resize_params_t resize;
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

#endif  // BROLLY_GRAPH_PRIMITIVES_H_
