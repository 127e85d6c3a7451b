// An ONNX graph as plain data, free of any runtime's types. The caller owns everything here, and
// may free it once the call that reads it has returned.
#ifndef BROLLY_ONNX_DESCRIPTION_H_
#define BROLLY_ONNX_DESCRIPTION_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BROLLY_MAX_SUBGRAPH_DEPTH 32

// Values are matched by name, so each mention of one may be a copy of its own.
typedef struct brolly_onnx_value_t {
  const char* name;     // NULL or "" for an optional input or output that is left out
  int32_t type;         // ONNX's TensorProto.DataType; 0 if unknown or not a tensor
  int32_t rank;         // -1 if unknown
  const int64_t* dims;  // negative where symbolic

  // An initializer that no run can override. Its bytes are either at `data` or in a file.
  bool is_constant;
  const void* data;
  const char* location;  // NULL, or a UTF-8 path relative to the model's folder
  uint64_t offset;       // within the file
  uint64_t size;         // in bytes, in either case; 0 for a file means all that the shape needs
  // A sequence of tensors of `type`, whose rank counts as unknown. A run cannot supply or receive
  // one.
  bool is_sequence;
} brolly_onnx_value_t;

typedef enum brolly_onnx_attribute_kind_t {
  BROLLY_ONNX_ATTRIBUTE_OTHER = 0,  // any kind not listed; makes brolly decline the node
  BROLLY_ONNX_ATTRIBUTE_INT,
  BROLLY_ONNX_ATTRIBUTE_INTS,
  BROLLY_ONNX_ATTRIBUTE_FLOAT,
  BROLLY_ONNX_ATTRIBUTE_FLOATS,
  BROLLY_ONNX_ATTRIBUTE_STRING,
  BROLLY_ONNX_ATTRIBUTE_STRINGS,
  BROLLY_ONNX_ATTRIBUTE_TENSOR,
  BROLLY_ONNX_ATTRIBUTE_GRAPH,
} brolly_onnx_attribute_kind_t;

typedef struct brolly_onnx_graph_t brolly_onnx_graph_t;

typedef struct brolly_onnx_attribute_t {
  const char* name;
  brolly_onnx_attribute_kind_t kind;
  size_t count;  // of ints, floats or STRINGS: 1 for INT and FLOAT
  const int64_t* ints;
  const float* floats;
  const char* string;                 // NUL-terminated; STRINGS follow each other
  const brolly_onnx_value_t* tensor;  // a constant
  const brolly_onnx_graph_t* graph;
} brolly_onnx_attribute_t;

typedef struct brolly_onnx_node_t {
  const char* name;  // may be NULL or ""
  const char* op_type;
  const char* domain;     // NULL, "" and "ai.onnx" all mean the default domain
  int32_t since_version;  // the opset in which this form of the operator first appeared
  const brolly_onnx_value_t* inputs;
  size_t input_count;
  const brolly_onnx_value_t* outputs;
  size_t output_count;
  const brolly_onnx_attribute_t* attributes;
  size_t attribute_count;
} brolly_onnx_node_t;

struct brolly_onnx_graph_t {
  const brolly_onnx_node_t* nodes;  // in topological order
  size_t node_count;
  // What a run supplies and receives, in the order that it uses. Constants are not inputs.
  const brolly_onnx_value_t* inputs;
  size_t input_count;
  // An output of a subgraph may be a constant that no node produces.
  const brolly_onnx_value_t* outputs;
  size_t output_count;
  // In UTF-8; NULL or "" for a model in the working directory. Ignored in a subgraph.
  const char* model_path;
};

#endif  // BROLLY_ONNX_DESCRIPTION_H_
