#include "src/graph/narrow_choice.h"

#include <math.h>
#include <stdlib.h>

#include "src/base/checked.h"
#include "src/graph/constant.h"
#include "src/graph/narrow_rules.h"
#include "src/graph/passes.h"

// An embedding is most of a small model, and is not read twice to look for masks.
#define MAX_SCANNED_TABLE_BYTES (1 << 18)
#define SCANNED_FLOATS 4096

// What later nodes do with a value.
enum {
  FEEDS_PRODUCT = 1,  // else only the outputs follow, which are float32 anyway
  IS_PRECISE = 2,
  IS_SCORE = 4,
  IS_SHOWN = 8,  // an output holds it as it is, as a present cache holds the past
};

typedef struct note_t {
  uint32_t needs;
  bool follows_product;
  bool is_scanned;
  bool is_huge;
  bool is_narrow;
  // Those that read its elements, and those of them that take only one type.
  int32_t readers;
  int32_t narrow_readers;
  int32_t wide_readers;
} note_t;

typedef brolly_narrow_rule_t rule_t;

static bool is_single(const brolly_value_t* value) {
  return value && value->type == BROLLY_TYPE_F32;
}

#define FOR_SINGLES(slot, values)                                      \
  for (int(slot) = 0; (slot) < (int)BROLLY_COUNT_OF(values); ++(slot)) \
    if (is_single((values)[slot]))

static brolly_status_t scan_constant(const brolly_value_t* value, note_t* note) {
  float floats[SCANNED_FLOATS];
  size_t total = note->is_scanned ? 0 : value->constant.bytes;
  note->is_scanned = true;
  for (size_t offset = 0; offset < total && !note->is_huge; offset += sizeof(floats)) {
    size_t bytes = (size_t)brolly_min(sizeof(floats), (int64_t)(total - offset));
    BROLLY_TRY(brolly_constant_read(value, offset, bytes, floats));
    for (size_t index = 0; index < bytes / sizeof(float); ++index) {
      float magnitude = fabsf(floats[index]);
      note->is_huge |= magnitude > brolly_largest_finite(BROLLY_TYPE_F16) && magnitude < INFINITY;
    }
  }
  return NULL;
}

static bool is_worth_scanning(const rule_t* rule, const brolly_value_t* constant, int slot) {
  if (rule->kind == BROLLY_NARROW_PRODUCT) return slot && slot == rule->residual;
  if (rule->kind == BROLLY_NARROW_TABLE) return constant->constant.bytes <= MAX_SCANNED_TABLE_BYTES;
  return rule->kind != BROLLY_NARROW_NEVER;
}

static brolly_status_t note_origins(note_t* notes, const brolly_node_t* node) {
  rule_t rule = brolly_narrow_rule(node);
  FOR_SINGLES(slot, node->inputs) {
    const brolly_value_t* value = node->inputs[slot];
    note_t* input = &notes[value->index];
    if (value->is_constant && is_worth_scanning(&rule, value, slot))
      BROLLY_TRY(scan_constant(value, input));
    FOR_SINGLES(output, node->outputs) {
      note_t* result = &notes[node->outputs[output]->index];
      result->follows_product |= input->follows_product || rule.kind == BROLLY_NARROW_PRODUCT;
      result->is_huge |= input->is_huge && brolly_passes_on_magnitude(node, slot, output);
    }
  }
  return NULL;
}

static uint32_t needs_of(const note_t* notes, const brolly_node_t* node) {
  uint32_t needs = 0;
  FOR_SINGLES(output, node->outputs) needs |= notes[node->outputs[output]->index].needs;
  return needs;
}

// A network's own layers cannot be exact, whatever reads them. A product stays float32 only if it
// transforms coordinates, or multiplies what is still exact: positions, or quantised integers.
static bool is_exact_product(const note_t* notes, const brolly_node_t* node) {
  if (!(needs_of(notes, node) & IS_PRECISE)) return false;
  if (node->op == BROLLY_OP_MATMUL) return true;
  return !notes[node->inputs[0]->index].follows_product;
}

// What a node needs of an input on behalf of its own readers.
static uint32_t passed_needs(const note_t* notes, const brolly_node_t* node, const rule_t* rule,
                             int slot) {
  uint32_t needs = needs_of(notes, node);
  switch (rule->kind) {
    case BROLLY_NARROW_NEVER:
      return needs & FEEDS_PRODUCT;
    case BROLLY_NARROW_PRODUCT:
      if (slot && slot == rule->residual) return needs & ~IS_SHOWN;
      return FEEDS_PRODUCT | (is_exact_product(notes, node) ? IS_PRECISE : 0);
    case BROLLY_NARROW_TABLE:
    case BROLLY_NARROW_MOVE:
      return needs;
    default:
      return needs & (FEEDS_PRODUCT | IS_PRECISE | (node->op == BROLLY_OP_MAP ? IS_SCORE : 0));
  }
}

static void note_needs(note_t* notes, const brolly_node_t* node) {
  rule_t rule = brolly_narrow_rule(node);
  FOR_SINGLES(slot, node->inputs) {
    notes[node->inputs[slot]->index].needs |= passed_needs(notes, node, &rule, slot) |
                                              (rule.precise >> slot & 1 ? IS_PRECISE : 0) |
                                              (rule.scores >> slot & 1 ? IS_SCORE : 0);
  }
}

static void set_narrow(note_t* notes, const brolly_node_t* node, const rule_t* rule,
                       bool is_narrow) {
  for (int output = 0; output <= rule->outputs; ++output) {
    if (is_single(node->outputs[output])) notes[node->outputs[output]->index].is_narrow = is_narrow;
  }
}

static bool follows_operands(const note_t* notes, const brolly_node_t* node, const rule_t* rule) {
  bool reads_narrow = rule->kind == BROLLY_NARROW_TABLE;
  bool reads_wide = rule->kind != BROLLY_NARROW_MOVE;
  FOR_SINGLES(slot, node->inputs) {
    const brolly_value_t* value = node->inputs[slot];
    const note_t* input = &notes[value->index];
    if (!((rule->alike | rule->any) >> slot & 1)) continue;
    bool is_bound = node->op == BROLLY_OP_MAP && !brolly_passes_on_magnitude(node, slot, 0);
    if (input->is_huge && !input->is_narrow && !is_bound) return false;
    reads_narrow |= input->is_narrow;
    // A fill or a bias is no reason to widen a whole tensor.
    reads_wide |= !input->is_narrow && (!value->is_constant || value->shape.rank > 1);
  }
  // Moving narrow values loses nothing, whatever their readers need.
  return reads_narrow && (needs_of(notes, node) == FEEDS_PRODUCT || !reads_wide);
}

// Boxes and flow are refined by adding a layer's result to them, which a map then does in float32.
static brolly_status_t detach_residual(brolly_graph_t* graph, note_t* notes, brolly_node_t* node,
                                       int slot) {
  brolly_value_t* residual = slot ? node->inputs[slot] : NULL;
  if (!residual || notes[residual->index].is_narrow) return NULL;
  if ((needs_of(notes, node) & ~IS_SHOWN) == FEEDS_PRODUCT && !notes[residual->index].is_huge)
    return NULL;
  brolly_value_t* sums;
  BROLLY_TRY(brolly_graph_add_value(graph, BROLLY_TYPE_F32, &sums));
  brolly_node_t add = {
      .op = BROLLY_OP_MAP,
      .name = node->name,
      .inputs = {sums, residual},
      .outputs = {node->outputs[0]},
      .params.map = brolly_map_program(BROLLY_MAP_ADD, BROLLY_TYPE_F32, BROLLY_TYPE_F32)};
  BROLLY_TRY(brolly_graph_insert(graph, node->next, &add));
  node->outputs[0] = sums;
  sums->producer = node;
  brolly_graph_set_input(graph, node, slot, NULL);
  return NULL;
}

static brolly_status_t choose(brolly_graph_t* graph, note_t* notes, brolly_node_t* node) {
  rule_t rule = brolly_narrow_rule(node);
  if (!is_single(node->outputs[0])) return NULL;
  if (rule.kind == BROLLY_NARROW_PRODUCT) {
    if (!is_single(node->inputs[0]) || is_exact_product(notes, node)) return NULL;
    BROLLY_TRY(detach_residual(graph, notes, node, rule.residual));
    set_narrow(notes, node, &rule, true);
  } else if (rule.kind != BROLLY_NARROW_NEVER && rule.kind != BROLLY_NARROW_STATISTIC) {
    set_narrow(notes, node, &rule, follows_operands(notes, node, &rule));
  }
  return NULL;
}

static bool may_overflow(const note_t* note) {
  return note->is_huge || note->needs & IS_SCORE;
}

// Whether a cast before the node costs no more than one after it.
static bool can_cast_operands(const brolly_node_t* node) {
  bool picks = node->op == BROLLY_OP_GATHER || node->op == BROLLY_OP_INDEXED ||
               node->op == BROLLY_OP_SLICE || node->op == BROLLY_OP_REDUCE;
  return !picks || node->inputs[0]->is_constant;
}

// If all its readers want the other type, the node gives that type and saves a cast. A move hands
// the cast on to its operands, where a formula may take it in. The readers have been heard.
static void suit_readers(note_t* notes, const brolly_node_t* node, const rule_t* rule) {
  note_t all = {0};
  for (int output = 0; output <= rule->outputs; ++output) {
    if (!is_single(node->outputs[output])) continue;
    const note_t* own = &notes[node->outputs[output]->index];
    all.readers += own->readers;
    all.narrow_readers += own->narrow_readers;
    all.wide_readers += own->wide_readers;
    all.is_huge |= may_overflow(own);
  }
  bool computes = rule->kind == BROLLY_NARROW_FORMULA || rule->kind == BROLLY_NARROW_STATISTIC;
  bool moves = rule->kind == BROLLY_NARROW_MOVE || rule->kind == BROLLY_NARROW_TABLE;
  if (all.readers == 0) return;
  if (all.narrow_readers == all.readers) {
    if (computes ? !all.is_huge : moves && can_cast_operands(node))
      set_narrow(notes, node, rule, true);
  } else if (all.wide_readers == all.readers && (computes || node->op == BROLLY_OP_SPLIT)) {
    // The pieces of a split share one cast.
    set_narrow(notes, node, rule, false);
  }
}

static void hear_reader(note_t* notes, const brolly_node_t* node) {
  rule_t rule = brolly_narrow_rule(node);
  suit_readers(notes, node, &rule);
  // Fusion leaves behind nodes whose results are only asked for their shapes.
  bool is_read = false;
  for (int output = 0; output < BROLLY_MAX_NODE_OUTPUTS && node->outputs[output]; ++output) {
    is_read |= !is_single(node->outputs[output]) || notes[node->outputs[output]->index].readers;
  }
  if (!is_read || node->op == BROLLY_OP_SHAPE) return;
  FOR_SINGLES(slot, node->inputs) {
    note_t* input = &notes[node->inputs[slot]->index];
    ++input->readers;
    if (rule.any >> slot & 1) continue;
    bool wants_narrow = rule.alike >> slot & 1 && notes[node->outputs[0]->index].is_narrow;
    ++*(wants_narrow ? &input->narrow_readers : &input->wide_readers);
  }
}

static brolly_status_t take_notes(brolly_graph_t* graph, note_t* notes) {
  BROLLY_FOR_NODES(node, graph) BROLLY_TRY(note_origins(notes, node));
  for (size_t index = 0; index < graph->output_count; ++index) {
    note_t* output = &notes[graph->outputs[index]->index];
    output->needs = IS_SHOWN;
    output->readers = output->wide_readers = 1;
  }
  for (const brolly_node_t* node = graph->last; node; node = node->previous)
    note_needs(notes, node);
  BROLLY_FOR_NODES(node, graph) BROLLY_TRY(choose(graph, notes, node));
  for (const brolly_node_t* node = graph->last; node; node = node->previous)
    hear_reader(notes, node);
  return NULL;
}

brolly_status_t brolly_choose_narrow_values(brolly_graph_t* graph,
                                            brolly_narrow_choice_t** out_choices) {
  // Each product may gain a value.
  size_t most = 2 * (size_t)graph->value_count + 1;
  note_t* notes = calloc(most, sizeof(*notes));
  brolly_narrow_choice_t* choices = *out_choices = calloc(most, sizeof(*choices));
  brolly_status_t status = NULL;
  if (notes && choices) {
    status = take_notes(graph, notes);
    for (int32_t index = 0; index < graph->value_count; ++index) {
      choices[index] =
          (brolly_narrow_choice_t){notes[index].is_narrow, may_overflow(&notes[index])};
    }
  } else {
    status = brolly_out_of_host_memory();
  }
  free(notes);
  return status;
}
