#include "src/graph/narrow_rules.h"

#include <math.h>

#include "src/graph/constant.h"
#include "src/graph/passes.h"

#define SLOT(slot) (1u << (slot))
#define ALL_SLOTS UINT32_MAX
#define SMALLEST_NORMAL_F16 0x1p-14f
// So short a product transforms points or boxes.
#define MAX_COORDINATES 4

typedef brolly_narrow_rule_t rule_t;

static bool is_epsilon(const brolly_value_t* value) {
  float number;
  return brolly_constant_floats(value, 1, &number) && number != 0 &&
         fabsf(number) < SMALLEST_NORMAL_F16;
}

static rule_t map_rule(const brolly_node_t* node) {
  rule_t rule = {BROLLY_NARROW_FORMULA, .any = ALL_SLOTS};
  brolly_type_t type = node->outputs[0]->type;
  switch (node->params.map.steps[1].op) {
    case BROLLY_MAP_CAST:
      if (!brolly_type_is_float(type) && type != BROLLY_TYPE_BOOL) rule.precise = ALL_SLOTS;
      break;
    case BROLLY_MAP_SIN:
    case BROLLY_MAP_COS:
    case BROLLY_MAP_FLOOR:
    case BROLLY_MAP_CEIL:
    case BROLLY_MAP_ROUND:
    case BROLLY_MAP_FMOD:
      rule.precise = ALL_SLOTS;
      break;
    case BROLLY_MAP_EXP:
    case BROLLY_MAP_POW:
      rule.kind = BROLLY_NARROW_STATISTIC;
      break;
    default:
      if (is_epsilon(node->inputs[0]) || is_epsilon(node->inputs[1]))
        rule.kind = BROLLY_NARROW_STATISTIC;
  }
  return rule;
}

static rule_t reduce_rule(const brolly_node_t* node) {
  brolly_reduction_t reduction = node->params.reduce.reduction;
  bool picks = reduction == BROLLY_REDUCTION_MAX || reduction == BROLLY_REDUCTION_MIN;
  if (picks && node->params.reduce.result == BROLLY_REDUCE_VALUE)
    return (rule_t){BROLLY_NARROW_MOVE, SLOT(0)};
  return (rule_t){BROLLY_NARROW_STATISTIC, .any = SLOT(0)};
}

// A pair of norms keeps its weights and its residual stream in fp32, as 16-bit exports of Gemma do.
static rule_t norm_rule(const brolly_node_t* node) {
  rule_t rule = {BROLLY_NARROW_FORMULA, .any = SLOT(BROLLY_NORM_X) | SLOT(BROLLY_NORM_SKIP)};
  if (node->inputs[BROLLY_NORM_INNER_WEIGHT]) return rule;
  rule.alike = SLOT(BROLLY_NORM_WEIGHT) | SLOT(BROLLY_NORM_BIAS) | SLOT(BROLLY_NORM_SKIP_BIAS);
  rule.outputs = 1;
  return rule;
}

static rule_t product_rule(const brolly_node_t* node) {
  rule_t rule = {BROLLY_NARROW_PRODUCT,
                 SLOT(BROLLY_PRODUCT_X) | SLOT(BROLLY_PRODUCT_BIAS) | SLOT(BROLLY_PRODUCT_RESIDUAL),
                 .residual = BROLLY_PRODUCT_RESIDUAL};
  if (!node->inputs[BROLLY_PRODUCT_SKIP]) rule.alike |= SLOT(BROLLY_PRODUCT_NORM_WEIGHT);
  if (node->weight->format.k <= MAX_COORDINATES) rule.kind = BROLLY_NARROW_MOVE;
  return rule;
}

static rule_t conv_rule(const brolly_node_t* node) {
  const brolly_conv_params_t* params = &node->params.conv;
  bool adds_last = params->residual_is_last || params->activation.kind == BROLLY_ACTIVATION_NONE;
  return (rule_t){BROLLY_NARROW_PRODUCT, ALL_SLOTS,
                  .residual = adds_last ? BROLLY_CONV_RESIDUAL : 0};
}

// A cache is the caller's memory and may be updated in place, so it keeps its type.
static rule_t attention_rule(const brolly_node_t* node) {
  if (node->inputs[BROLLY_ATTENTION_PAST_KEY] || node->outputs[1]->uses || node->outputs[2]->uses)
    return (rule_t){BROLLY_NARROW_NEVER};
  return (rule_t){BROLLY_NARROW_PRODUCT, ALL_SLOTS, .scores = SLOT(BROLLY_ATTENTION_BIAS),
                  .outputs = 2};
}

static rule_t gather_rule(const brolly_node_t* node) {
  const brolly_value_t* x = node->inputs[0];
  bool is_table = x->is_constant && x->shape.rank == 2;
  return (rule_t){is_table ? BROLLY_NARROW_TABLE : BROLLY_NARROW_MOVE, SLOT(0)};
}

brolly_narrow_rule_t brolly_narrow_rule(const brolly_node_t* node) {
  switch (node->op) {
    case BROLLY_OP_PRODUCT:
      return product_rule(node);
    case BROLLY_OP_EXPERTS:
      return (rule_t){BROLLY_NARROW_PRODUCT, SLOT(BROLLY_EXPERTS_SCALES) - 1};
    case BROLLY_OP_CONV:
      return conv_rule(node);
    case BROLLY_OP_ATTENTION:
      return attention_rule(node);
    case BROLLY_OP_MATMUL:
      return (rule_t){BROLLY_NARROW_PRODUCT, SLOT(0) | SLOT(1)};
    case BROLLY_OP_SDPA:
      return (rule_t){BROLLY_NARROW_PRODUCT, SLOT(BROLLY_SDPA_LENGTHS) - 1, SLOT(BROLLY_SDPA_PAST),
                      .scores = SLOT(BROLLY_SDPA_LENGTHS) - SLOT(BROLLY_SDPA_MASKS)};
    case BROLLY_OP_RECURRENCE:
      return (rule_t){BROLLY_NARROW_PRODUCT, SLOT(BROLLY_RECURRENCE_WEIGHTS), .outputs = 2};
    case BROLLY_OP_GATHER:
      return gather_rule(node);
    case BROLLY_OP_QUANTISED_GATHER:
    case BROLLY_OP_LOOKUP:
      return (rule_t){BROLLY_NARROW_TABLE, SLOT(BROLLY_TABLE_SCALES)};
    case BROLLY_OP_MAP:
      return map_rule(node);
    case BROLLY_OP_REDUCE:
      return reduce_rule(node);
    case BROLLY_OP_NORM:
      return norm_rule(node);
    case BROLLY_OP_LAYER_NORM:
      return (rule_t){BROLLY_NARROW_FORMULA, SLOT(1) | SLOT(2), SLOT(0)};
    case BROLLY_OP_SOFTMAX:
      return (rule_t){BROLLY_NARROW_FORMULA, .any = SLOT(0), .scores = SLOT(0)};
    case BROLLY_OP_HALF_ROTATION:
      return (rule_t){BROLLY_NARROW_FORMULA, .any = SLOT(0) | SLOT(1) | SLOT(2)};
    case BROLLY_OP_CHANNEL_NORM:
    case BROLLY_OP_SHAPE:
      return (rule_t){BROLLY_NARROW_FORMULA, .any = SLOT(0)};
    case BROLLY_OP_RESHAPE:
    case BROLLY_OP_RESHAPE_IMAGE:
    case BROLLY_OP_SPLIT:
    case BROLLY_OP_TRANSPOSE:
    case BROLLY_OP_SELECT:
    case BROLLY_OP_SLICE:
    case BROLLY_OP_EXPAND:
    case BROLLY_OP_TILE:
    case BROLLY_OP_CONCAT:
    case BROLLY_OP_PAD:
    case BROLLY_OP_TRIANGLE:
    case BROLLY_OP_INDEXED:
    case BROLLY_OP_TOP_K:
    case BROLLY_OP_ROTARY:
    case BROLLY_OP_COL2IM:
    case BROLLY_OP_POOL:
    case BROLLY_OP_BLOCKS:
    case BROLLY_OP_FOLD:
    case BROLLY_OP_DEFORM:
      return (rule_t){BROLLY_NARROW_MOVE, ALL_SLOTS};
    case BROLLY_OP_REBATCH:
      return (rule_t){BROLLY_NARROW_MOVE, SLOT(BROLLY_REBATCH_X)};
    case BROLLY_OP_SCATTER:
      if (node->params.indexed.combines) return (rule_t){BROLLY_NARROW_NEVER};
      return (rule_t){BROLLY_NARROW_MOVE, ALL_SLOTS};
    case BROLLY_OP_RESIZE:
    case BROLLY_OP_GRID_SAMPLE:
      return (rule_t){BROLLY_NARROW_MOVE, SLOT(0), .precise = ~SLOT(0)};
    case BROLLY_OP_ROI_ALIGN:
      return (rule_t){BROLLY_NARROW_NEVER, .precise = SLOT(1)};
    case BROLLY_OP_RANGE:
    case BROLLY_OP_NMS:
    case BROLLY_OP_QUANTISE:
    case BROLLY_OP_BIT_CAST:
      return (rule_t){BROLLY_NARROW_NEVER, .precise = ALL_SLOTS};
    default:
      return (rule_t){BROLLY_NARROW_NEVER};
  }
}

static bool map_passes_on_magnitude(const brolly_node_t* node, int slot) {
  switch (node->params.map.steps[1].op) {
    case BROLLY_MAP_TEST:
    case BROLLY_MAP_ADD:
    case BROLLY_MAP_SUB:
    case BROLLY_MAP_MUL:
    case BROLLY_MAP_NEG:
    case BROLLY_MAP_ABS:
      return true;
    case BROLLY_MAP_DIV:
      return slot == 0;
    case BROLLY_MAP_MAX:
    case BROLLY_MAP_MIN:
      // A huge bound is how Clip says that it has none.
      return !node->inputs[slot]->is_constant;
    default:
      return false;
  }
}

bool brolly_passes_on_magnitude(const brolly_node_t* node, int slot, int output) {
  if (node->op == BROLLY_OP_MAP) return map_passes_on_magnitude(node, slot);
  if (node->op == BROLLY_OP_NORM) return output == 1;
  brolly_narrow_rule_t rule = brolly_narrow_rule(node);
  if (rule.kind == BROLLY_NARROW_PRODUCT) return slot && slot == rule.residual;
  return rule.kind != BROLLY_NARROW_FORMULA;
}
