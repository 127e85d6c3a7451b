// One node of any operator in the table, as plain values that can be copied and mutated.
#ifndef BROLLY_TESTS_FUZZ_NODE_CASE_H_
#define BROLLY_TESTS_FUZZ_NODE_CASE_H_

#include "src/graph/shape.h"
#include "src/onnx/description.h"

#define MAX_NUMBERS (BROLLY_MAX_RANK + 1)
#define MAX_INPUTS 18
#define MAX_OUTPUTS 5
#define MAX_ATTRIBUTES 10

typedef struct operator_t {
  const char* domain;
  const char* type;
  int first_version, last_version, min_inputs, max_inputs;
} operator_t;

extern const operator_t operators[];
extern const size_t operator_count;

typedef struct numbers_t {
  int count;
  int64_t items[MAX_NUMBERS];
} numbers_t;

// How much the model says about a tensor.
typedef enum knowledge_t { ABSENT, UNRANKED, SYMBOLIC, DECLARED, CONSTANT } knowledge_t;

typedef struct tensor_t {
  knowledge_t knowledge;
  int32_t type;
  numbers_t dims;
  numbers_t values;  // repeated to fill the tensor; never empty
} tensor_t;

typedef struct attribute_t {
  const char* name;
  brolly_onnx_attribute_kind_t kind;
  const char* string;
  tensor_t tensor;  // its values also serve as the attribute's numbers
} attribute_t;

typedef struct node_case_t {
  const operator_t* row;
  int version;
  int input_count, output_count, attribute_count;
  tensor_t inputs[MAX_INPUTS];
  tensor_t outputs[MAX_OUTPUTS];
  attribute_t attributes[MAX_ATTRIBUTES];
} node_case_t;

// `types` has spaces between its names.
bool is_one_of(const char* type, const char* types);

node_case_t first_case(const operator_t* row);
void mutate_case(node_case_t* node);
void print_node_case(const node_case_t* node);

#endif  // BROLLY_TESTS_FUZZ_NODE_CASE_H_
