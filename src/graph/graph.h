// The IR: a list of primitives in an order in which they can run. The graph owns all its parts, and
// keeps the count of each value's uses as nodes come and go.
#ifndef BROLLY_GRAPH_GRAPH_H_
#define BROLLY_GRAPH_GRAPH_H_

#include "kernels/gemm/transcode_args.h"
#include "src/base/arena.h"
#include "src/graph/primitives.h"
#include "src/graph/shape.h"

#define BROLLY_MAX_NODE_INPUTS 17
#define BROLLY_MAX_NODE_OUTPUTS 3
#define BROLLY_MAX_WEIGHT_PARTS 3
#define BROLLY_MAX_VALUES (1 << 24)

typedef struct brolly_node_t brolly_node_t;
typedef struct brolly_value_t brolly_value_t;
typedef struct brolly_weight_t brolly_weight_t;
typedef struct brolly_weight_file_t brolly_weight_file_t;

// Where a constant's bytes are, until the model is loaded.
typedef struct brolly_constant_t {
  const void* data;  // borrowed, and of any alignment; NULL if the bytes are in the file
  brolly_weight_file_t* file;
  uint64_t offset;
  size_t bytes;
  // The value has a 16-bit type, of which `bytes` speaks, but is stored as float32. Reading or
  // loading it converts it, as brolly_saturating_program does.
  bool is_narrowed;
} brolly_constant_t;

static inline size_t brolly_stored_bytes(const brolly_constant_t* constant) {
  return constant->bytes << constant->is_narrowed;
}

// How loading lays out a filter.
typedef struct brolly_packing_t {
  brolly_filter_t filter;
  const brolly_value_t* factors;  // in memory and fp32, one for each output channel; or NULL
} brolly_packing_t;

struct brolly_value_t {
  const char* name;
  brolly_type_t type;
  brolly_shape_t shape;  // as far as the model declares it; exact for a constant
  int32_t index;         // below the graph's value_count
  int32_t uses;          // as a node's input or the graph's output
  brolly_node_t* producer;
  bool is_constant;
  bool is_input;
  bool is_output;
  bool on_host;
  brolly_constant_t constant;
  brolly_weight_t* weights;              // those whose first part has these values
  struct brolly_rewritten_t* rewritten;  // see dequantised_weight.h
  brolly_value_t* shapes;     // while lowering: set if the value is the elements of a sequence
  brolly_packing_t* packing;  // set if the constant is a convolution's filter, or packed codes
  brolly_value_t* packed;     // of constant codes: the latest alias that has a packing
};

// Constants laid out as brolly_weight_rows_t says, unless the weight is transcoded.
typedef struct brolly_weight_part_t {
  brolly_value_t* values;
  brolly_value_t* scales;
  brolly_value_t* zero_points;
  int32_t rows;
} brolly_weight_part_t;

// A matrix that is packed once and shared by every node that has the same one.
struct brolly_weight_t {
  brolly_weight_format_t format;
  bool transposed;  // each part's values are [k, rows]
  brolly_stored_format_t stored;
  const brolly_value_t* column_map;  // in memory, or NULL; see brolly_transcode_t
  // Stacked, each starting on a multiple of BROLLY_PACK_ROW_ALIGNMENT; or gate and up.
  brolly_weight_part_t parts[BROLLY_MAX_WEIGHT_PARTS];
  int32_t part_count;
  brolly_weight_t* next;

  // Set by loading.
  const struct brolly_product_family_t* family;
  void* packed;
};

struct brolly_node_t {
  brolly_op_t op;
  const char* name;     // for messages: the type and name of the ONNX node that it came from
  const char* origin;   // the name that it was inserted with
  brolly_node_t* heir;  // once it is removed: the node that does its work, if any
  brolly_value_t* inputs[BROLLY_MAX_NODE_INPUTS];  // NULL where absent
  brolly_value_t* outputs[BROLLY_MAX_NODE_OUTPUTS];
  brolly_weight_t* weight;
  brolly_weight_t* second_weight;
  brolly_params_t params;
  brolly_node_t* previous;
  brolly_node_t* next;  // stays as it was once the node is removed, so that a walk can go on
};

typedef struct brolly_graph_t {
  brolly_arena_t arena;
  brolly_arena_t until_loaded;  // for weights that are made on the host
  int64_t folded_bytes;         // of those, the results of constant folding
  brolly_node_t* first;
  brolly_node_t* last;
  brolly_node_t* removed;  // the latest first, linked by `previous`
  int32_t value_count;
  brolly_value_t** inputs;
  size_t input_count;
  brolly_value_t** outputs;
  size_t output_count;
  brolly_loop_t* loops;
  brolly_type_t narrow_type;  // that the passes give to float32; NONE to leave it
  const char* model_path;
  struct brolly_weight_files_t* files;
} brolly_graph_t;

#define BROLLY_FOR_NODES(node, graph) \
  for (brolly_node_t * (node) = (graph)->first; (node); (node) = (node)->next)

static inline bool brolly_is_stateful(const brolly_node_t* node) {
  return node->op == BROLLY_OP_LINEAR_ATTENTION || node->op == BROLLY_OP_CAUSAL_CONV;
}

// The input whose memory the producer of `result` can take over, if the two have one shape; or
// NULL.
static inline const brolly_value_t* brolly_updated_input(const brolly_value_t* result) {
  const brolly_node_t* node = result->producer;
  if (brolly_is_stateful(node) && result == node->outputs[1])
    return node->inputs[BROLLY_STATEFUL_PAST];
  bool has_cache = node->op == BROLLY_OP_ATTENTION || node->op == BROLLY_OP_PAGED_ATTENTION;
  if (!has_cache || result == node->outputs[0]) return NULL;
  return node->inputs[BROLLY_ATTENTION_PAST_KEY + (result == node->outputs[2])];
}

// Copies `model_path`, which may be NULL.
brolly_status_t brolly_graph_create(const char* model_path, brolly_graph_t** out_graph);

// Accepts NULL.
void brolly_graph_destroy(brolly_graph_t* graph);

// Zeroed memory, and formatted text, that last as long as the graph. NULL if memory has run out.
void* brolly_graph_allocate(brolly_graph_t* graph, size_t count, size_t size);
__attribute__((format(printf, 2, 3))) const char* brolly_graph_text(brolly_graph_t* graph,
                                                                    const char* format, ...);
__attribute__((returns_nonnull)) brolly_status_t brolly_out_of_host_memory(void);

// FNV-1a.
static inline uint64_t brolly_hash_text(const char* text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (; *text; ++text) hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
  return hash;
}

// A value of unknown shape that nothing produces yet.
brolly_status_t brolly_graph_add_value(brolly_graph_t* graph, brolly_type_t type,
                                       brolly_value_t** out_value);

// Inserts a copy of `node` in front of `before`, or at the end if that is NULL.
brolly_status_t brolly_graph_insert(brolly_graph_t* graph, brolly_node_t* before,
                                    const brolly_node_t* node);

// Likewise, with a new value of `type` as its first output.
brolly_status_t brolly_graph_compute(brolly_graph_t* graph, brolly_node_t* before,
                                     brolly_node_t node, brolly_type_t type,
                                     brolly_value_t** out_value);

// The next three also remove every node that is left with no use.

void brolly_graph_set_input(brolly_graph_t* graph, brolly_node_t* node, int slot,
                            brolly_value_t* value);

// Gives `node` the operation and inputs of `replacement`. It keeps its place and its outputs.
void brolly_graph_rewrite(brolly_graph_t* graph, brolly_node_t* node, brolly_node_t replacement);

void brolly_graph_prune(brolly_graph_t* graph);

// Removes `node`, whose only output `heir`, an earlier node, produces in `slot` from now on.
void brolly_graph_hand_over(brolly_graph_t* graph, brolly_node_t* node, brolly_node_t* heir,
                            int slot);

// Removes `node`, which reads only constants. Its only output is this constant from now on.
void brolly_graph_make_constant(brolly_graph_t* graph, brolly_node_t* node,
                                const brolly_shape_t* shape, brolly_constant_t constant);

// The graph's weight that equals `weight`; it is added if there is none.
brolly_status_t brolly_graph_intern_weight(brolly_graph_t* graph, const brolly_weight_t* weight,
                                           brolly_weight_t** out_weight);

#endif  // BROLLY_GRAPH_GRAPH_H_
