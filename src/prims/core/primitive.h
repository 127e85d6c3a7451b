// What the plan knows of a primitive: where its inputs must be, its shape rule, and its launches.
#ifndef BROLLY_PRIMS_CORE_PRIMITIVE_H_
#define BROLLY_PRIMS_CORE_PRIMITIVE_H_

#include "src/graph/graph.h"
#include "src/prims/core/launch_list.h"

// Where a tensor's elements lie, in their row-major order: dimensions that need not be the tensor's
// own axes, innermost first, with strides in elements. All zero for a dense tensor or an empty one.
typedef struct brolly_layout_t {
  brolly_extent_t extent;
  int64_t strides[BROLLY_MAX_RANK];
} brolly_layout_t;

// A value during a run.
typedef struct brolly_tensor_t {
  void* data;
  int64_t count;
  brolly_type_t type;
  brolly_shape_t shape;
  brolly_layout_t layout;
} brolly_tensor_t;

// A node during a run.
typedef struct brolly_call_t {
  const brolly_node_t* node;
  brolly_tensor_t* outputs[BROLLY_MAX_NODE_OUTPUTS];
  const brolly_tensor_t* inputs[BROLLY_MAX_NODE_INPUTS];
  brolly_fault_sink_t fault;
} brolly_call_t;

typedef enum brolly_role_t {
  BROLLY_ROLE_DATA,       // dense, and where the node runs
  BROLLY_ROLE_STRIDED,    // likewise, but it may have any layout
  BROLLY_ROLE_HOST,       // read on the host, by any of the functions below
  BROLLY_ROLE_HOST_SIZE,  // read on the host, by `infer` alone
  BROLLY_ROLE_SHAPE,      // never read
} brolly_role_t;

typedef struct brolly_primitive_t {
  // NULL if every input is DATA.
  brolly_role_t (*role)(const brolly_node_t* node, int slot);

  // Checks the inputs' shapes and sets those of the outputs. Addresses on the device are not known.
  brolly_status_t (*infer)(const brolly_call_t* call);

  // Optional. Points the output into an input in place of a launch, if these shapes allow that.
  bool (*view)(const brolly_call_t* call, bool may_be_strided);

  // Called unless every output is empty.
  brolly_status_t (*emit)(brolly_emitter_t* emitter, const brolly_call_t* call);

  // Optional. Gives the first output, whose readers take any layout, one that is not dense.
  void (*arrange)(const brolly_call_t* call);

  // Whether it may take part in shape arithmetic: it needs no scratch memory and no weight.
  bool runs_on_host;
  // Whether small inputs can make a large result, which must then stay off the host.
  bool grows;
} brolly_primitive_t;

const brolly_primitive_t* brolly_primitive(brolly_op_t op);

static inline brolly_role_t brolly_input_role(const brolly_node_t* node, int slot) {
  const brolly_primitive_t* primitive = brolly_primitive(node->op);
  return primitive->role ? primitive->role(node, slot) : BROLLY_ROLE_DATA;
}

static inline int64_t brolly_tensor_bytes(const brolly_tensor_t* tensor) {
  return tensor->count * brolly_type_size(tensor->type);
}

// The family whose layout the weight takes on this target.
const struct brolly_product_family_t* brolly_choose_product_family(
    const brolly_target_t* target, const brolly_weight_format_t* format);

#endif  // BROLLY_PRIMS_CORE_PRIMITIVE_H_
