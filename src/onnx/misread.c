#include "src/onnx/misread.h"

#include <string.h>

#include "src/onnx/lowering.h"

enum { NBITS_ZERO_POINTS = 3, NBITS_GROUP_INDICES = 4, QMOE_ROUTER_WEIGHTS = 14 };

static int64_t integer(const brolly_onnx_node_t* node, const char* name, int64_t fallback) {
  for (size_t index = 0; index < node->attribute_count; ++index) {
    const brolly_onnx_attribute_t* attribute = &node->attributes[index];
    if (attribute->kind == BROLLY_ONNX_ATTRIBUTE_INT && strcmp(attribute->name, name) == 0) {
      return attribute->ints[0];
    }
  }
  return fallback;
}

static bool has_input(const brolly_onnx_node_t* node, size_t slot) {
  return slot < node->input_count && brolly_onnx_is_present(&node->inputs[slot]);
}

// Plain codes have as many rows as their scales, in FC1 and in FC2.
static bool may_be_shuffled(const brolly_onnx_node_t* node) {
  int64_t prepacked = integer(node, "weights_prepacked", -1);
  bool is_plain = prepacked == -1;
  for (size_t slot = 2; slot <= 5 && is_plain; slot += 3) {
    const brolly_onnx_value_t* codes = has_input(node, slot + 1) ? &node->inputs[slot] : NULL;
    is_plain = codes && codes->rank == 3 && codes[1].rank >= 2 && codes->dims[1] >= 0 &&
               codes->dims[1] == codes[1].dims[1];
  }
  return prepacked != 0 && !is_plain;
}

// What the CPU provider would get wrong, or NULL.
static const char* misread_part(const brolly_onnx_node_t* node) {
  if (!node->domain || strcmp(node->domain, "com.microsoft") != 0) return NULL;
  if (strcmp(node->op_type, "MatMulNBits") == 0) {
    if (integer(node, "weight_prepacked", 0)) return "its shuffled weights";
    bool has_both = has_input(node, NBITS_ZERO_POINTS) && has_input(node, NBITS_GROUP_INDICES);
    return has_both ? "g_idx with zero points" : NULL;
  }
  bool is_quantised = strcmp(node->op_type, "QMoE") == 0;
  if (!is_quantised && strcmp(node->op_type, "MoE") != 0) return NULL;
  if (integer(node, "use_sparse_mixer", 0)) return "use_sparse_mixer";
  if (!is_quantised) return NULL;
  if (may_be_shuffled(node)) return "weights that are laid out for CUDA";
  bool normalises = integer(node, "normalize_routing_weights", 0) != 0;
  return normalises || has_input(node, QMOE_ROUTER_WEIGHTS) ? NULL
                                                            : "normalize_routing_weights = 0";
}

brolly_status_t brolly_forbid_misreading(const brolly_onnx_node_t* node, brolly_status_t status) {
  const char* part =
      status && brolly_status_code(status) == BROLLY_UNSUPPORTED ? misread_part(node) : NULL;
  if (!part) return status;
  brolly_status_t error = BROLLY_MALFORMED(
      "%s. The node cannot be left to ONNX Runtime's CPU provider, which misreads %s; export the "
      "model in another form",
      brolly_status_message(status), part);
  brolly_status_free(status);
  return error;
}
