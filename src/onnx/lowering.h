// What a lowering function works with. It turns one ONNX node into primitives, or declines it.
//
// Whatever the function does not ask for makes brolly decline the node: an attribute that it did
// not read, or an output that it did not set.
#ifndef BROLLY_ONNX_LOWERING_H_
#define BROLLY_ONNX_LOWERING_H_

#include "src/graph/graph.h"
#include "src/onnx/description.h"
#include "src/plan/folding.h"

#define BROLLY_MAX_ATTRIBUTES 64
// ONNX's 4-bit types. Such a constant becomes a vector of bytes.
#define BROLLY_ONNX_UINT4 21
#define BROLLY_ONNX_INT4 22
// The 8-bit floats that scale FP4 codes. Such a constant becomes bytes of the same shape. ONNX
// Runtime's number for the second is not ONNX's.
#define BROLLY_ORT_FLOAT8_E8M0 26

typedef struct brolly_lowering_t {
  brolly_graph_t* graph;
  const brolly_onnx_node_t* node;
  const char* name;
  int variant;  // from the operator's row in the table
  // As many as the node has, and at least BROLLY_MAX_NODE_INPUTS; NULL where absent.
  brolly_value_t** inputs;
  // As many as the node has, and at least BROLLY_MAX_NODE_INPUTS, for the function to set.
  brolly_value_t** outputs;
  uint64_t attributes_read;
  brolly_status_t failure;  // see formula.h
  brolly_value_t stand_in;  // likewise
  bool is_trial;            // only whether the node is taken counts, so weights need not be read
  const brolly_node_t* earlier;  // the last primitive before this node's, or NULL
  struct brolly_importer_t* importer;
} brolly_lowering_t;

typedef brolly_status_t brolly_lower_t(brolly_lowering_t* lowering);

#define OPERATOR(domain, type, first_version, last_version, min_inputs, max_inputs, lower, \
                 variant)                                                                  \
  brolly_lower_t brolly_lower_##lower;
#include "src/onnx/operators.inc"
#undef OPERATOR

#define BROLLY_DECLINE(...) brolly_error(BROLLY_UNSUPPORTED, __VA_ARGS__)
#define BROLLY_MALFORMED(...) brolly_error(BROLLY_INVALID_ARGUMENT, __VA_ARGS__)

// NULL if the node has no such attribute of that kind.
const brolly_onnx_attribute_t* brolly_attribute(brolly_lowering_t* lowering, const char* name,
                                                brolly_onnx_attribute_kind_t kind);
int64_t brolly_int_attribute(brolly_lowering_t* lowering, const char* name, int64_t fallback);
float brolly_float_attribute(brolly_lowering_t* lowering, const char* name, float fallback);
const char* brolly_string_attribute(brolly_lowering_t* lowering, const char* name,
                                    const char* fallback);

// Declines the node unless the attribute is absent or has this value.
brolly_status_t brolly_only_default(brolly_lowering_t* lowering, const char* name, int64_t value);

// A list of integers that older opsets give as an attribute and newer ones as an input. NULL if the
// node has neither.
brolly_status_t brolly_integer_list(brolly_lowering_t* lowering, const char* name, int slot,
                                    brolly_value_t** out_list);

// Sets of types.
#define BROLLY_TYPES(type) (1u << (type))
#define BROLLY_HALF_OR_SINGLE (BROLLY_TYPES(BROLLY_TYPE_F16) | BROLLY_TYPES(BROLLY_TYPE_F32))
#define BROLLY_FLOATS (BROLLY_HALF_OR_SINGLE | BROLLY_TYPES(BROLLY_TYPE_BF16))
#define BROLLY_INDICES (BROLLY_TYPES(BROLLY_TYPE_I32) | BROLLY_TYPES(BROLLY_TYPE_I64))
#define BROLLY_BYTES (BROLLY_TYPES(BROLLY_TYPE_U8) | BROLLY_TYPES(BROLLY_TYPE_I8))
// Only maps and a few other primitives compute with these two.
#define BROLLY_DOUBLES BROLLY_TYPES(BROLLY_TYPE_F64)
#define BROLLY_WIDE_TYPES (BROLLY_DOUBLES | BROLLY_TYPES(BROLLY_TYPE_U64))
#define BROLLY_NUMBERS                                                                            \
  (BROLLY_FLOATS | BROLLY_INDICES | BROLLY_TYPES(BROLLY_TYPE_U8) | BROLLY_TYPES(BROLLY_TYPE_I8) | \
   BROLLY_TYPES(BROLLY_TYPE_U16) | BROLLY_TYPES(BROLLY_TYPE_I16) | BROLLY_TYPES(BROLLY_TYPE_U32))

// These decline the node if the input is present and not as required.
brolly_status_t brolly_require_type(const brolly_lowering_t* lowering, int slot, uint32_t types);
brolly_status_t brolly_require_constant(const brolly_lowering_t* lowering, int slot);

// An attribute that names the result's type, which must be among `types`.
brolly_status_t brolly_read_type(brolly_lowering_t* lowering, const char* name,
                                 brolly_type_t fallback, uint32_t types, brolly_type_t* out_type);

// Declines the node unless all its inputs have one type, which is among `types`.
brolly_status_t brolly_require_alike(const brolly_lowering_t* lowering, uint32_t types);

// Appends a primitive, whose result has the given type.
brolly_status_t brolly_lower_to(brolly_lowering_t* lowering, brolly_node_t node, brolly_type_t type,
                                brolly_value_t** out_value);

// Appends a primitive of the first input, whose result has that type and is the first output.
brolly_status_t brolly_lower_same_type(brolly_lowering_t* lowering, brolly_node_t node);

// Folds the constants that this lowering has made so far, as its end would. Their shapes are then
// exact, and must stay so.
brolly_status_t brolly_lower_constants(const brolly_lowering_t* lowering, brolly_folding_t folding);

// An operator of the default domain, in its newest version, as part of another.
typedef struct brolly_inner_operator_t {
  const char* type;
  brolly_value_t* const* inputs;  // NULL where absent
  size_t input_count;
  const brolly_onnx_attribute_t* attributes;  // NULL for those of the node being lowered
  size_t attribute_count;
} brolly_inner_operator_t;

// Lowers it, once its inputs are folded. `out_values` has room for all the operator's outputs.
brolly_status_t brolly_lower_inner(brolly_lowering_t* lowering, brolly_inner_operator_t inner,
                                   brolly_value_t** out_values);

// Appends the primitives of a subgraph that has no inputs, and gives one value for each of its
// outputs. It may read what the enclosing graphs have defined so far.
brolly_status_t brolly_lower_subgraph(const brolly_lowering_t* lowering,
                                      const brolly_onnx_graph_t* subgraph,
                                      brolly_value_t** out_values);

// A value of an enclosing graph that a body reads, and what stands for it there.
typedef struct brolly_capture_t {
  brolly_value_t* outer;
  brolly_value_t* inner;
  struct brolly_capture_t* next;
} brolly_capture_t;

// Lowers a subgraph into `body`, a graph of its own. `arguments` are the values there that stand
// for its inputs. Gives one value for each of its outputs, and the captures.
brolly_status_t brolly_lower_body(const brolly_lowering_t* lowering,
                                  const brolly_onnx_graph_t* subgraph, brolly_graph_t* body,
                                  brolly_value_t* const* arguments, brolly_value_t** out_values,
                                  brolly_capture_t** out_captures);

// Adds to `graph` a value with no producer, of the type and declared shape of `model`, or a
// sequence if that is one. A constant shares its bytes.
brolly_status_t brolly_value_like(brolly_graph_t* graph, const brolly_value_t* model,
                                  brolly_value_t** out_value);

// Adds the described value to the graph, with no producer.
brolly_status_t brolly_import_value(brolly_graph_t* graph, const brolly_onnx_value_t* description,
                                    brolly_value_t** out_value);

// The shape as described; of unknown rank if that is above the limit. A dimension that no tensor
// can have is unknown too, so that small multiples of a known one cannot overflow.
brolly_shape_t brolly_described_shape(const brolly_onnx_value_t* description);

static inline bool brolly_onnx_is_present(const brolly_onnx_value_t* value) {
  return value->name && value->name[0];
}

static inline bool brolly_onnx_is_nibble(int32_t type) {
  return type == BROLLY_ONNX_UINT4 || type == BROLLY_ONNX_INT4;
}

// Whether a constant of this type is imported as bytes, which few operators can read.
static inline bool brolly_onnx_is_coded(int32_t type) {
  return brolly_onnx_is_nibble(type) || type == BROLLY_ORT_FLOAT8_E8M0;
}

#endif  // BROLLY_ONNX_LOWERING_H_
