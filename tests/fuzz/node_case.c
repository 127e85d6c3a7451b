#include "tests/fuzz/node_case.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/fuzz/campaign.h"

const operator_t operators[] = {
#define OPERATOR(domain, type, first_version, last_version, min_inputs, max_inputs, ...) \
  {domain, type, first_version, last_version, min_inputs, max_inputs},
#include "src/onnx/operators.inc"
};
const size_t operator_count = BROLLY_COUNT_OF(operators);

static const struct {
  const char* operator_type;
  const char* name;
  brolly_onnx_attribute_kind_t kind;
} attributes[] = {
#define ATTRIBUTE(operator_type, name, kind) {operator_type, name, BROLLY_ONNX_ATTRIBUTE_##kind},
#define WORD(text)
#include "vocabulary.inc"
#undef ATTRIBUTE
#undef WORD
};

static const char* const words[] = {
#define ATTRIBUTE(operator_type, name, kind)
#define WORD(text) text,
#include "vocabulary.inc"
    "", "%s%n"};

static const int64_t usual[] = {-2, -1, 0, 0, 1, 1, 1, 1, 2, 2, 3, 4, 4, 5, 8, 16, 16, 32, 33, 64};
static const int64_t extreme[] = {INT64_MIN, INT64_MIN + 1,   INT32_MIN, -9,        255,
                                  16384,     65537,           1 << 24,   INT32_MAX, 1ll << 31,
                                  1ll << 32, (1ll << 32) + 1, 1ll << 47, 1ll << 62, INT64_MAX};
static const int32_t usual_types[] = {BROLLY_TYPE_F32, BROLLY_TYPE_F16, BROLLY_TYPE_I64,
                                      BROLLY_TYPE_I32, BROLLY_TYPE_U8,  BROLLY_TYPE_BOOL};

static tensor_t* any_input(node_case_t* node) {
  return &node->inputs[below(node->input_count ? node->input_count : 1)];
}

static numbers_t* any_list(node_case_t* node) {
  if (node->attribute_count && one_in(3)) {
    tensor_t* tensor = &node->attributes[below(node->attribute_count)].tensor;
    return one_in(8) ? &tensor->dims : &tensor->values;
  }
  return one_in(3) ? &any_input(node)->values : &any_input(node)->dims;
}

static int64_t* any_place(numbers_t* list) {
  return &list->items[below(list->count + !list->count)];
}

// Sizes must agree with each other, so many are taken from elsewhere in the node.
static int64_t any_number(node_case_t* node) {
  uint64_t other = (uint64_t)*any_place(any_list(node));
  switch (below(10)) {
    case 0:
      return ANY_OF(extreme);
    case 1:
      return (int64_t)(other * (uint64_t)*any_place(any_list(node)));
    case 2:
      return (int64_t)(other + below(3) - 1);
    case 3:
    case 4:
      return (int64_t)other;
    default:
      return ANY_OF(usual);
  }
}

static numbers_t any_numbers(node_case_t* node, size_t least) {
  numbers_t list = {(int)(least + below(one_in(8) ? MAX_NUMBERS + 1 - least : 5))};
  bool all_alike = one_in(2);
  for (int i = 0; i < MAX_NUMBERS; ++i) {
    list.items[i] = i && all_alike ? list.items[0] : any_number(node);
  }
  return list;
}

static tensor_t any_tensor(node_case_t* node) {
  tensor_t tensor = *any_input(node);
  if (one_in(2)) tensor.dims = any_numbers(node, 0);
  if (one_in(2)) tensor.type = ANY_OF(usual_types);
  tensor.values = any_numbers(node, 1);
  tensor.knowledge = (knowledge_t)(UNRANKED + below(4));
  return tensor;
}

static void set_attribute(node_case_t* node) {
  size_t chosen = 0, matches = 0;
  for (size_t i = 0; i < BROLLY_COUNT_OF(attributes); ++i) {
    if (!strcmp(attributes[i].operator_type, node->row->type) && one_in(++matches)) chosen = i;
  }
  int slot = 0;
  while (slot < node->attribute_count &&
         strcmp(node->attributes[slot].name, attributes[chosen].name) != 0) {
    ++slot;
  }
  if (!matches || slot == MAX_ATTRIBUTES) return;
  attribute_t attribute = {attributes[chosen].name, attributes[chosen].kind, ANY_OF(words)};
  attribute.tensor = any_tensor(node);
  if (one_in(50)) attribute.kind = below(BROLLY_ONNX_ATTRIBUTE_GRAPH + 1);
  node->attributes[slot] = attribute;
  node->attribute_count += slot == node->attribute_count;
}

static void replace_in(numbers_t* list, int64_t from, int64_t to) {
  for (int i = 0; i < list->count; ++i) {
    if (list->items[i] == from) list->items[i] = to;
  }
}

// Keeps a node consistent while one of its sizes changes.
static void replace_everywhere(node_case_t* node) {
  int64_t from = *any_place(any_list(node)), to = any_number(node);
  for (int i = 0; i < node->input_count; ++i) replace_in(&node->inputs[i].dims, from, to);
  for (int i = 0; i < node->attribute_count; ++i) {
    if (one_in(2)) replace_in(&node->attributes[i].tensor.values, from, to);
  }
}

static void change_type(node_case_t* node) {
  tensor_t* chosen = any_input(node);
  int32_t from = chosen->type, to = one_in(4) ? (int32_t)below(28) : ANY_OF(usual_types);
  chosen->type = to;
  if (one_in(2)) return;
  for (int i = 0; i < MAX_INPUTS; ++i) {
    if (node->inputs[i].type == from) node->inputs[i].type = to;
  }
}

// Optional inputs often come in pairs, such as a past key and value.
static void add_inputs(node_case_t* node) {
  int slot =
      (int)below(brolly_min(brolly_max(node->row->max_inputs, 1), MAX_INPUTS - 2) + one_in(8));
  tensor_t tensor = any_tensor(node);
  for (int end = slot + 1 + one_in(2); slot < end; ++slot) node->inputs[slot] = tensor;
  node->input_count = (int)brolly_max(node->input_count, slot);
}

static void change_outputs(node_case_t* node) {
  node->output_count = 1 + (int)below(MAX_OUTPUTS);
  tensor_t* output = &node->outputs[below(node->output_count)];
  *output = one_in(2) ? any_tensor(node) : (tensor_t){.knowledge = one_in(2) ? ABSENT : UNRANKED};
  if (output->knowledge == CONSTANT) output->knowledge = DECLARED;
}

void mutate_case(node_case_t* node) {
  const operator_t* row = node->row;
  int64_t number = any_number(node);
  numbers_t list = any_numbers(node, 0);
  switch (below(16)) {
    case 0:
    case 1:
      set_attribute(node);
      break;
    case 2:
      node->attribute_count -= node->attribute_count > 0;
      break;
    case 3:
      replace_everywhere(node);
      break;
    case 4:
    case 5:
      change_type(node);
      break;
    case 6:
      add_inputs(node);
      break;
    case 7:
      any_input(node)->knowledge = below(CONSTANT + 1);
      break;
    case 8:
    case 9:
      any_input(node)->dims = list;
      break;
    case 10:
      if (list.count) *any_list(node) = list;
      break;
    case 11:
      if (one_in(2)) {
        change_outputs(node);
      } else {
        node->version = row->first_version + (int)below(row->last_version - row->first_version + 1);
      }
      break;
    default:
      *any_place(any_list(node)) = number;
  }
}

static void print_numbers(const char* label, const numbers_t* list) {
  fprintf(stderr, " %s [", label);
  for (int i = 0; i < list->count; ++i) fprintf(stderr, "%s%" PRId64, i ? " " : "", list->items[i]);
  fprintf(stderr, "]");
}

static void print_tensor(const char* role, const tensor_t* tensor) {
  static const char* const known[] = {"absent", "unranked", "symbolic", "declared", "constant"};
  fprintf(stderr, "  %s: %s %s", role, known[tensor->knowledge], brolly_type_name(tensor->type));
  print_numbers("shape", &tensor->dims);
  print_numbers("values", &tensor->values);
  fprintf(stderr, "\n");
}

void print_node_case(const node_case_t* node) {
  fprintf(stderr, "%s %s, version %d\n", node->row->domain, node->row->type, node->version);
  for (int i = 0; i < node->input_count; ++i) print_tensor("input", &node->inputs[i]);
  for (int i = 0; i < node->output_count; ++i) print_tensor("output", &node->outputs[i]);
  for (int i = 0; i < node->attribute_count; ++i) {
    const attribute_t* attribute = &node->attributes[i];
    fprintf(stderr, "  kind %d '%s'", attribute->kind, attribute->string);
    print_tensor(attribute->name, &attribute->tensor);
  }
}
