#include "tests/engine/bad_shapes.h"

#include <stdlib.h>

#include "src/runtime/direct.h"
#include "tests/engine/builder.h"

#define TRIALS 150
#define MAX_OUTPUT_BYTES (1 << 20)
#define MAX_INPUTS 16
#define F32 BROLLY_TYPE_F32
#define I32 BROLLY_TYPE_I32
#define I64 BROLLY_TYPE_I64

typedef struct operand_t {
  brolly_type_t type;  // NONE if absent
  brolly_shape_t shape;
  int64_t fill;
  bool is_constant;
  bool is_declared;  // its shape, which otherwise is left open
} operand_t;

typedef struct case_t {
  const char* op_type;
  operand_t operands[MAX_INPUTS];
  struct {
    const char* name;
    int64_t value;
  } attributes[MAX_ATTRIBUTES];
} case_t;

static const case_t cases[] = {
    {"Add", {{F32, {3, {2, 3, 9}}}, {F32, {2, {3, 1}}}}},
    {"Div", {{I64, {2, {3, 9}}}, {I64, {1, {9}}, 1}}},
    {"Gather", {{F32, {3, {2, 3, 4}}}, {I32, {2, {2, 2}}, 2}}, {{"axis", 1}}},
    {"Reshape", {{F32, {2, {2, 8}}}, {I64, {1, {2}}, 4}}},
    {"Squeeze", {{F32, {3, {2, 1, 3}}}, {I64, {1, {1}}, 1}}},
    {"Unsqueeze", {{F32, {2, {2, 3}}}, {I64, {1, {1}}, 1}}},
    {"Split", {{F32, {2, {2, 3}}}, {I64, {1, {1}}, 3}}, {{"axis", 1}}},
    {"Transpose", {{F32, {3, {2, 3, 4}}}}},
    {"ReduceSum", {{F32, {3, {2, 3, 4}}}, {I64, {1, {1}}, 1}}},
    {"MatMul", {{F32, {3, {2, 3, 8}}}, {F32, {2, {8, 5}}, .is_constant = true}}},
    {"MatMul", {{F32, {3, {2, 3, 8}}}, {F32, {3, {1, 8, 9}}}}},
    {"MatMul", {{F32, {3, {2, 17, 8}}}, {F32, {3, {1, 8, 9}}}}},
    {"com.microsoft.MultiHeadAttention",
     {{F32, {3, {2, 7, 16}}},
      {F32, {3, {2, 3, 16}}, .is_declared = true},
      {F32, {3, {2, 3, 8}}},
      {0},
      {I32, {1, {2}}, 6, .is_declared = true},
      {F32, {4, {2, 1, 7, 5}}},
      {F32, {4, {2, 2, 2, 8}}},
      {F32, {4, {2, 2, 2, 4}}}},
     {{"num_heads", 2}, {"unidirectional", 1}}},
    {"com.microsoft.Attention",
     {{F32, {3, {2, 3, 8}}},
      {F32, {2, {8, 24}}, .is_constant = true},
      {F32, {1, {24}}},
      {I32, {2, {2, 5}}, 2, .is_declared = true},
      {F32, {5, {2, 2, 2, 2, 4}}}},
     {{"num_heads", 2}}},
    {"Slice",
     {{F32, {2, {3, 9}}},
      {I64, {1, {1}}, 1},
      {I64, {1, {1}}, 8},
      {I64, {1, {1}}, 1},
      {I64, {1, {1}}, 2}}},
    {"Concat", {{F32, {2, {2, 3}}}, {F32, {2, {2, 4}}}}, {{"axis", 1}}},
    {"Expand", {{F32, {2, {3, 1}}}, {I64, {1, {2}}, 3}}},
    {"Tile", {{F32, {2, {3, 2}}}, {I64, {1, {2}}, 2}}},
    {"Pad", {{F32, {2, {3, 5}}}, {I64, {1, {4}}, 1}, {F32, {0}}}},
    {"GatherElements", {{F32, {2, {3, 4}}}, {I64, {2, {2, 4}}, 2}}},
    {"GatherND", {{F32, {3, {2, 3, 4}}}, {I64, {3, {2, 2, 1}}, 2}}, {{"batch_dims", 1}}},
    {"ScatterND", {{F32, {2, {3, 4}}}, {I64, {2, {1, 1}}, 2}, {F32, {2, {1, 4}}}}},
    {"CumSum", {{F32, {2, {3, 4}}}, {I64, {0}, 1}}},
    {"Softmax", {{F32, {3, {2, 3, 4}}}}, {{"axis", 1}}},
    {"Conv",
     {{F32, {4, {2, 8, 3, 4}}}, {F32, {4, {3, 8, 2, 3}}, .is_constant = true}, {F32, {1, {3}}}}},
    {"Conv", {{F32, {3, {2, 3, 4}}}, {F32, {3, {3, 1, 2}}, .is_constant = true}}, {{"group", 3}}},
    {"ConvTranspose",
     {{F32, {4, {2, 3, 2, 1}}}, {F32, {4, {3, 2, 2, 3}}, .is_constant = true}, {F32, {1, {2}}}}},
    {"Resize", {{F32, {3, {2, 3, 4}}}, {0}, {0}, {I64, {1, {3}}, 3}}},
    {"DepthToSpace", {{F32, {4, {2, 4, 3, 1}}}}, {{"blocksize", 2}}},
    {"InstanceNormalization", {{F32, {3, {2, 3, 9}}}, {F32, {1, {3}}}, {F32, {1, {3}}}}},
    {"BatchNormalization",
     {{F32, {3, {2, 3, 9}}}, {F32, {1, {3}}}, {F32, {1, {3}}}, {F32, {1, {3}}}, {F32, {1, {3}}}}},
    {"TopK", {{F32, {2, {3, 9}}}, {I64, {1, {1}}, 2}}},
    {"SimplifiedLayerNormalization", {{F32, {2, {3, 9}}}, {F32, {1, {9}}}}},
    {"com.microsoft.SkipSimplifiedLayerNormalization",
     {{F32, {3, {2, 3, 9}}}, {F32, {2, {3, 9}}}, {F32, {1, {9}}}, {F32, {1, {9}}}}},
    {"com.microsoft.RotaryEmbedding",
     {{F32, {3, {2, 3, 8}}}, {I64, {2, {2, 3}}, 4}, {F32, {2, {5, 2}}}, {F32, {2, {5, 2}}}}},
    {"com.microsoft.GroupQueryAttention",
     {{F32, {3, {2, 2, 16}}},
      {F32, {3, {2, 2, 8}}},
      {F32, {3, {2, 2, 8}}},
      {F32, {4, {2, 1, 3, 8}}},
      {F32, {4, {2, 1, 3, 8}}},
      {I32, {1, {2}}, 4},
      {I32, {0}, 5},
      {F32, {2, {5, 4}}},
      {F32, {2, {5, 4}}},
      {I64, {2, {2, 2}}, 4},
      {F32, {4, {2, 2, 2, 5}}},
      {F32, {1, {2}}},
      {0},
      {0},
      {F32, {1, {8}}},
      {F32, {1, {8}}}},
     {{"num_heads", 2}, {"kv_num_heads", 1}, {"do_rotary", 1}}},
    {"com.microsoft.GroupQueryAttention",
     {{F32, {3, {2, 2, 32}}},
      {0},
      {0},
      {F32, {4, {2, 1, 3, 8}}},
      {F32, {4, {2, 1, 3, 8}}},
      {I32, {1, {2}}, 6},
      {I32, {0}, 7}},
     {{"num_heads", 2},
      {"kv_num_heads", 1},
      {"local_window_size", 2},
      {"sliding_window_cache", 1}}},
};

typedef struct trial_t {
  brolly_queue_t* queue;
  uint64_t random;
  void* memory[MAX_INPUTS + 1];
  size_t memory_count;
  size_t result_size;  // of one element
} trial_t;

static int64_t below(trial_t* trial, int64_t limit) {
  trial->random = trial->random * 6364136223846793005 + 1442695040888963407;
  return (int64_t)(trial->random >> 33) % limit;
}

// The CPU device rounds its allocations up.
static bool is_cpu(const trial_t* trial) {
  return brolly_device_info(brolly_queue_device(trial->queue))->backend == BROLLY_BACKEND_CPU;
}

static void* allocate(trial_t* trial, size_t bytes) {
  if (bytes == 0) return NULL;
  void** memory = &trial->memory[trial->memory_count++];
  if (is_cpu(trial)) return *memory = malloc(bytes);
  expect_ok(brolly_direct_allocate(brolly_queue_device(trial->queue), BROLLY_MEMORY_DEVICE, bytes,
                                   memory));
  return *memory;
}

static void free_memory(trial_t* trial) {
  while (trial->memory_count) {
    void* memory = trial->memory[--trial->memory_count];
    if (is_cpu(trial)) {
      free(memory);
    } else {
      brolly_direct_free(brolly_queue_device(trial->queue), BROLLY_MEMORY_DEVICE, memory);
    }
  }
}

static brolly_status_t allocate_output(void* context, size_t index, const int64_t* dims,
                                       size_t rank, void** out_data) {
  (void)index;
  trial_t* trial = context;
  size_t bytes = trial->result_size;
  for (size_t axis = 0; axis < rank; ++axis) bytes *= (size_t)dims[axis];
  if (bytes > MAX_OUTPUT_BYTES) return brolly_error(BROLLY_OUT_OF_MEMORY, "the node made too much");
  *out_data = allocate(trial, bytes);
  return NULL;
}

static void spoil(trial_t* trial, operand_t* operand) {
  brolly_shape_t* shape = &operand->shape;
  int64_t kind = below(trial, 6);
  if (kind == 0) {
    shape->dims[shape->rank++] = 1 + below(trial, 2);
  } else if (kind == 1 && shape->rank) {
    --shape->rank;
  } else if (kind < 4 && operand->type != F32) {
    operand->fill = below(trial, 8) ? below(trial, 14) - 4 : INT32_MAX;
  } else if (shape->rank) {
    int64_t* dim = &shape->dims[below(trial, shape->rank)];
    *dim = below(trial, 2) ? below(trial, 2) : brolly_max(*dim + below(trial, 3) - 1, 0);
  }
}

static const void* upload(trial_t* trial, const operand_t* operand) {
  size_t count = (size_t)brolly_shape_count(&operand->shape);
  size_t size = (size_t)brolly_type_size(operand->type);
  void* host = calloc(count + 1, size);
  for (size_t index = 0; index < count; ++index) {
    if (operand->type == I32) ((int32_t*)host)[index] = (int32_t)operand->fill;
    if (operand->type == I64) ((int64_t*)host)[index] = operand->fill;
  }
  void* memory = allocate(trial, count * size);
  expect_ok(brolly_direct_copy(trial->queue, BROLLY_HOST_TO_DEVICE, memory, host, count * size));
  free(host);
  return memory;
}

static brolly_status_t run_once(trial_t* trial, brolly_model_t* model, case_t spoilt, int faults) {
  operand_t* operands[MAX_INPUTS];
  int count = 0;
  for (int slot = 0; slot < MAX_INPUTS; ++slot) {
    operand_t* operand = &spoilt.operands[slot];
    if (operand->type && !operand->is_constant) operands[count++] = operand;
  }
  for (int fault = 0; fault < faults && count; ++fault) spoil(trial, operands[below(trial, count)]);
  brolly_run_input_t inputs[MAX_INPUTS];
  for (int index = 0; index < count; ++index) {
    const brolly_shape_t* shape = &operands[index]->shape;
    inputs[index] = (brolly_run_input_t){upload(trial, operands[index]), shape->dims, shape->rank};
  }
  brolly_run_request_t request = {trial->queue, inputs, allocate_output, trial};
  brolly_run_t* run;
  brolly_status_t status = brolly_model_submit(model, &request, &run);
  expect_ok(brolly_direct_finish(trial->queue));
  free_memory(trial);
  return status ? status : brolly_run_finish(run);
}

static brolly_model_t* compile(const case_t* test, brolly_device_t* device) {
  builder_t* b = start_graph(1);
  value_t inputs[MAX_INPUTS] = {0};
  size_t count = 0;
  for (int slot = 0; slot < MAX_INPUTS; ++slot) {
    const operand_t* operand = &test->operands[slot];
    if (!operand->type) continue;
    count = (size_t)slot + 1;
    brolly_shape_t declared =
        operand->is_declared ? operand->shape : (brolly_shape_t){BROLLY_UNKNOWN};
    inputs[slot] = operand->is_constant ? add_constant(b, operand->shape)
                                        : add_input(b, operand->type, declared);
  }
  add_output(b, add_node(b, test->op_type, inputs, count));
  for (int index = 0; index < MAX_ATTRIBUTES && test->attributes[index].name; ++index) {
    set_attribute(b, test->attributes[index].name, test->attributes[index].value);
  }
  brolly_model_t* model;
  expect_ok(brolly_onnx_compile(&b->graph, device, NULL, &model));
  free_graph(b);
  return model;
}

void run_with_bad_shapes(brolly_queue_t* queue) {
  int refusals = 0;
  for (size_t index = 0; index < BROLLY_COUNT_OF(cases); ++index) {
    const case_t* test = &cases[index];
    trial_t trial = {queue, index, .result_size = (size_t)brolly_type_size(test->operands[0].type)};
    brolly_model_t* model = compile(test, brolly_queue_device(queue));
    for (int number = 0; number < TRIALS; ++number) {
      brolly_status_t status = run_once(&trial, model, *test, 1 + number % 2);
      if (!status) continue;
      assert_in_range(brolly_status_code(status), BROLLY_INVALID_ARGUMENT, BROLLY_OUT_OF_MEMORY);
      expect_error(status, " node ");
      ++refusals;
      if (number % 8 == 0) expect_ok(run_once(&trial, model, *test, 0));
    }
    brolly_model_destroy(model);
  }
  assert_in_range(refusals, BROLLY_COUNT_OF(cases) * TRIALS / 4,
                  BROLLY_COUNT_OF(cases) * TRIALS * 3 / 4);
}
