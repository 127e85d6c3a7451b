// Joins elementwise operations to each other, and to a reduction in front of them.
#include <string.h>

#include "kernels/extent.h"
#include "kernels/reduce/args.h"
#include "src/graph/constant.h"
#include "src/graph/passes.h"

brolly_status_t brolly_recognise_silu(brolly_graph_t* graph, brolly_node_t* node) {
  if (!brolly_is_map(node, BROLLY_MAP_MUL)) return NULL;
  for (int side = 0; side < 2; ++side) {
    brolly_value_t* x = node->inputs[1 - side];
    const brolly_node_t* sigmoid = brolly_sole_producer(node->inputs[side], BROLLY_OP_MAP);
    if (!brolly_is_map(sigmoid, BROLLY_MAP_SIGMOID) || sigmoid->inputs[0] != x) continue;
    brolly_node_t silu = {.op = BROLLY_OP_MAP,
                          .name = node->name,
                          .inputs = {x},
                          .params.map = brolly_map_program(BROLLY_MAP_SILU, x->type, x->type)};
    brolly_graph_rewrite(graph, node, silu);
    break;
  }
  return NULL;
}

// Exports expand a mask to the size of the scores, and then turn it into numbers. Done the other
// way round, the map is small and attention reads the expansion as a view.
brolly_status_t brolly_delay_expansion(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op != BROLLY_OP_MAP) return NULL;
  brolly_node_t map = *node;
  brolly_node_t expand = {.op = BROLLY_OP_EXPAND, .name = node->name};
  for (int slot = 0; slot < BROLLY_MAP_MAX_INPUTS && node->inputs[slot]; ++slot) {
    const brolly_value_t* input = node->inputs[slot];
    if (input->is_constant && brolly_shape_count(&input->shape) == 1) continue;
    const brolly_node_t* own = brolly_producer(input, BROLLY_OP_EXPAND);
    if (!own || (expand.inputs[1] && expand.inputs[1] != own->inputs[1])) return NULL;
    map.inputs[slot] = own->inputs[0];
    expand.inputs[1] = own->inputs[1];
  }
  if (!expand.inputs[1]) return NULL;
  BROLLY_TRY(brolly_graph_compute(graph, node, map, node->outputs[0]->type, &expand.inputs[0]));
  brolly_graph_rewrite(graph, node, expand);
  return NULL;
}

// A decoder makes its lengths from the mask by a sum, a subtraction and a cast.
brolly_status_t brolly_fold_into_reduction(brolly_graph_t* graph, brolly_node_t* node) {
  brolly_node_t* reduce = brolly_sole_producer(node->inputs[0], BROLLY_OP_REDUCE);
  if (!reduce || reduce->params.reduce.result != BROLLY_REDUCE_VALUE) return NULL;
  const brolly_value_t* result = reduce->outputs[0];
  if (brolly_type_is_wide(node->outputs[0]->type) || brolly_type_is_wide(result->type)) return NULL;
  if (brolly_type_is_float(result->type) || result->type != reduce->inputs[0]->type) return NULL;

  if (brolly_is_map(node, BROLLY_MAP_SUB)) {
    const brolly_value_t* operand = node->inputs[1];
    int64_t subtrahend;
    bool keeps_shape = operand->shape.rank == 0 || operand->shape.rank <= result->shape.rank;
    if (!keeps_shape || !brolly_constant_integers(operand, 1, &subtrahend)) return NULL;
    reduce->params.reduce.addend =
        (int64_t)((uint64_t)reduce->params.reduce.addend - (uint64_t)subtrahend);
  } else if (!brolly_is_map(node, BROLLY_MAP_CAST) ||
             brolly_type_is_float(node->outputs[0]->type)) {
    return NULL;
  }
  brolly_graph_hand_over(graph, node, reduce, 0);
  return NULL;
}

// A map under construction. It is spoilt if it outgrows the kernel's limits.
typedef struct chain_t {
  brolly_node_t node;
  bool spoilt;
} chain_t;

static uint8_t chain_input(chain_t* chain, brolly_value_t* value) {
  for (int slot = 0; slot < BROLLY_MAP_MAX_INPUTS; ++slot) {
    if (!chain->node.inputs[slot]) chain->node.inputs[slot] = value;
    if (chain->node.inputs[slot] == value) return (uint8_t)slot;
  }
  chain->spoilt = true;
  return 0;
}

// The input that a step of `node` reads, if any.
static brolly_value_t* step_input(const brolly_node_t* node, brolly_map_step_t step) {
  bool reads_input = brolly_map_has_operand(step.op) && step.operand < BROLLY_MAP_MAX_INPUTS;
  return reads_input ? node->inputs[step.operand] : NULL;
}

// `input` is NULL unless the step reads one. If it did and no longer does, it reads the saved
// value.
static void chain_step(chain_t* chain, brolly_map_step_t step, brolly_value_t* input) {
  brolly_map_program_t* program = &chain->node.params.map;
  if (program->step_count == BROLLY_MAP_MAX_STEPS) {
    chain->spoilt = true;
    return;
  }
  if (brolly_map_has_operand(step.op) && step.operand != BROLLY_MAP_IMMEDIATE) {
    step.operand = input ? chain_input(chain, input) : BROLLY_MAP_SAVED;
  }
  program->steps[program->step_count++] = step;
}

// Whether rounding an operand could change the result by more than a rounding.
static bool shows_rounding(const brolly_map_program_t* program) {
  for (int index = 0; index < program->step_count; ++index) {
    switch (program->steps[index].op) {
      case BROLLY_MAP_CAST:
      case BROLLY_MAP_SIGN:
      case BROLLY_MAP_FLOOR:
      case BROLLY_MAP_CEIL:
      case BROLLY_MAP_ROUND:
      case BROLLY_MAP_GREATER:
      case BROLLY_MAP_GREATER_OR_EQUAL:
      case BROLLY_MAP_EQUAL:
      case BROLLY_MAP_FMOD:
        return true;
      default:
        break;
    }
  }
  return false;
}

// The producer's steps leave `link` in the accumulator; the consumer's follow.
static chain_t join(const brolly_node_t* producer, const brolly_value_t* link,
                    const brolly_node_t* consumer) {
  chain_t chain = {.node = {.op = BROLLY_OP_MAP, .name = consumer->name}};
  for (int index = 0; index < producer->params.map.step_count; ++index) {
    brolly_map_step_t step = producer->params.map.steps[index];
    chain_step(&chain, step, step_input(producer, step));
  }

  brolly_map_program_t rest = consumer->params.map;
  if ((link->type == BROLLY_TYPE_F16 || link->type == BROLLY_TYPE_BF16) && shows_rounding(&rest)) {
    chain_step(&chain, (brolly_map_step_t){.op = BROLLY_MAP_CAST, .type = (uint8_t)link->type},
               NULL);
  }
  if (step_input(consumer, rest.steps[1]) == link && rest.steps[1].op != BROLLY_MAP_LOAD) {
    // Load the link instead, and swap the sides.
    brolly_map_step_t other = rest.steps[0];
    rest.steps[0].operand = rest.steps[1].operand;
    rest.steps[1].operand = other.operand;
    rest.steps[1].immediate = other.immediate;
    rest.steps[1].reversed ^= 1;
  }
  int first = step_input(consumer, rest.steps[0]) == link ? 1 : 0;
  int last_read = -1;
  for (int index = first; index < rest.step_count; ++index) {
    if (step_input(consumer, rest.steps[index]) == link) last_read = index;
  }
  if (last_read >= 0) {
    brolly_map_step_t save = {.op = BROLLY_MAP_SAVE, .type = (uint8_t)producer->outputs[0]->type};
    chain_step(&chain, save, NULL);
  }
  for (int index = first; index < rest.step_count; ++index) {
    brolly_value_t* input = step_input(consumer, rest.steps[index]);
    if (rest.steps[index].op == BROLLY_MAP_SAVE && index < last_read) chain.spoilt = true;
    chain_step(&chain, rest.steps[index], input == link ? NULL : input);
  }
  return chain;
}

// Absorbs one map that feeds only this one.
static bool absorb_producer(brolly_graph_t* graph, brolly_node_t* node) {
  for (int slot = 0; slot < BROLLY_MAP_MAX_INPUTS; ++slot) {
    const brolly_value_t* link = node->inputs[slot];

    const brolly_node_t* producer = brolly_producer(link, BROLLY_OP_MAP);
    if (!producer) continue;
    int reads = 0;
    for (int other = 0; other < BROLLY_MAP_MAX_INPUTS; ++other)
      reads += node->inputs[other] == link;
    if (reads != link->uses) continue;
    chain_t chain = join(producer, link, node);
    if (chain.spoilt) continue;
    brolly_graph_rewrite(graph, node, chain.node);
    return true;
  }
  return false;
}

// Whether the value is one number that a step can hold, and adds no axis to one of `rank` axes.
static bool read_immediate(const brolly_value_t* value, int rank, int32_t* out_bits) {
  if (!value->is_constant || brolly_shape_count(&value->shape) != 1 || value->shape.rank > rank) {
    return false;
  }
  float number;
  if (brolly_constant_floats(value, 1, &number)) {
    memcpy(out_bits, &number, sizeof(number));
    return true;
  }
  int64_t integer = 0;
  size_t bytes = (size_t)brolly_type_size(value->type);
  if (brolly_type_is_float(value->type) || value->constant.bytes != bytes) return false;
  brolly_status_t status = brolly_constant_read(value, 0, bytes, &integer);
  brolly_status_free(status);
  if (value->type == BROLLY_TYPE_BOOL) integer = integer != 0;
  if (value->type == BROLLY_TYPE_I8) integer = (integer ^ 0x80) - 0x80;
  if (value->type == BROLLY_TYPE_I16) integer = (int16_t)integer;
  if (value->type == BROLLY_TYPE_I32) integer = (int32_t)integer;
  *out_bits = (int32_t)integer;
  return !status && *out_bits == integer;
}

// Constants of one element then cost no load, and leave the map's few inputs to tensors.
static void inline_numbers(brolly_graph_t* graph, brolly_node_t* node) {
  int rank = -1;
  for (int slot = 0; slot < BROLLY_MAP_MAX_INPUTS && node->inputs[slot]; ++slot) {
    const brolly_value_t* input = node->inputs[slot];
    if (!input->is_constant) rank = (int)brolly_max(rank, brolly_max(input->shape.rank, 0));
  }
  chain_t chain = {.node = {.op = BROLLY_OP_MAP, .name = node->name}};
  bool changes = false;
  for (int index = 0; index < node->params.map.step_count; ++index) {
    brolly_map_step_t step = node->params.map.steps[index];
    brolly_value_t* input = step_input(node, step);
    if (input && read_immediate(input, rank, &step.immediate)) {
      float exponent = 0;
      if (step.op == BROLLY_MAP_POW && !step.reversed) brolly_constant_floats(input, 1, &exponent);
      if (exponent == 2) step.op = BROLLY_MAP_SQUARE;
      if (exponent == 3) step.op = BROLLY_MAP_CUBE;
      step.operand = BROLLY_MAP_IMMEDIATE;
      input = NULL;
      changes = true;
    }
    chain_step(&chain, step, input);
  }
  if (changes) brolly_graph_rewrite(graph, node, chain.node);
}

brolly_status_t brolly_chain_maps(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op == BROLLY_OP_MAP) inline_numbers(graph, node);
  while (node->op == BROLLY_OP_MAP && absorb_producer(graph, node)) {
  }
  return NULL;
}
