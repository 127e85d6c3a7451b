// A mixture of experts. Routing stays on the device, so the launches depend on shapes alone:
//   few tokens   route, a GEMV with the activation, and a GEMV that adds up each token's experts
//   many tokens  route, sort, gather, two grouped GEMMs, and combine
#include "src/prims/experts/experts.h"

#include <inttypes.h>
#include <math.h>

#include "src/prims/core/simple.h"
#include "src/prims/core/vector_cpu.h"
#include "src/prims/experts/products.h"
#include "src/prims/gemm/product_family.h"

// Tokens are taken in batches of up to this many choices, which bounds the scratch memory, and the
// work of the one block that sorts them.
enum { MAX_CHOICES = 24576 };

// Those that sorting takes beyond the GEMVs'.
enum { SORTING_LAUNCHES = 3 };

void brolly_choose_expert_layout(const brolly_target_t* target, brolly_weight_t* weight) {
  brolly_weight_format_t* format = &weight->format;
  bool on_gpu = target->kind != BROLLY_TARGET_CPU;
  bool decodes_fp4 = on_gpu && format->type != BROLLY_TYPE_F32;
  if (weight->stored.kind != BROLLY_CODES_INTEGER && !decodes_fp4) format->bits = 8;
  weight->family = on_gpu && !format->bits ? &brolly_product_row_major
                                           : brolly_choose_product_family(target, format);
}

static int32_t count_experts(const brolly_node_t* node) {
  return node->weight->format.n / node->weight->stored.packed_rows;
}

static brolly_status_t check_routing(const brolly_tensor_t* tensor, const char* name,
                                     int64_t tokens, int64_t experts) {
  if (!tensor) return NULL;
  if (brolly_shape_last(&tensor->shape) == experts && tensor->count / experts == tokens)
    return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "%s has shape %s, but needs a row of %" PRId64 " experts for each of %" PRId64
                      " tokens",
                      name, BROLLY_SHAPE_TEXT(&tensor->shape), experts, tokens);
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_node_t* node = call->node;
  const brolly_tensor_t* x = call->inputs[BROLLY_EXPERTS_X];
  int32_t width = node->weight->format.k;
  int64_t experts = count_experts(node);
  if (brolly_shape_last(&x->shape) != width) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the input has shape %s, but the experts' hidden size is %d",
                        BROLLY_SHAPE_TEXT(&x->shape), width);
  }
  int64_t tokens = x->count / width;
  BROLLY_TRY(check_routing(call->inputs[BROLLY_EXPERTS_LOGITS], "router_probs", tokens, experts));
  BROLLY_TRY(
      check_routing(call->inputs[BROLLY_EXPERTS_WEIGHTS], "router_weights", tokens, experts));
  brolly_shape_t first = {2, {experts, node->weight->stored.rows}};
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_EXPERTS_BIASES], "fc1_experts_bias", first));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_EXPERTS_UP_BIAS], "fc3_experts_bias", first));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_EXPERTS_BIASES + 1], "fc2_experts_bias",
                                 (brolly_shape_t){2, {experts, width}}));
  for (int i = 0; i < 2; ++i) {
    BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_EXPERTS_SCALES + i],
                                   i ? "fc2_global_scale" : "fc1_global_scale",
                                   (brolly_shape_t){1, {experts}}));
  }
  return brolly_infer_same_shape(call);
}

static brolly_loader_t loader_of(const brolly_weight_t* weight) {
  int32_t bits = weight->format.bits;
  bool is_fp4 = weight->stored.kind != BROLLY_CODES_INTEGER && bits == 4;
  if (weight->family != &brolly_product_fragments) {
    return is_fp4 ? BROLLY_LOADER_FP4 : bits ? BROLLY_LOADER_QUANTISED : BROLLY_LOADER_STRIDED;
  }
  if (is_fp4) return BROLLY_LOADER_PACKED_FP4;
  return bits == 4 ? BROLLY_LOADER_PACKED_Q4 : BROLLY_LOADER_PACKED_Q8;
}

// The first product or the second, without its tokens, x and y.
static brolly_expert_problem_t problem_of(const brolly_call_t* call, bool is_second) {
  const brolly_node_t* node = call->node;
  const brolly_weight_t* weight = is_second ? node->second_weight : node->weight;
  const brolly_stored_format_t* stored = &weight->stored;
  bool is_doubled = stored->kind != BROLLY_CODES_INTEGER && weight->format.bits == 8;
  brolly_expert_product_t product = {
      .packed = weight->packed,
      .bias = brolly_input_data(call, BROLLY_EXPERTS_BIASES + is_second),
      .scales = brolly_input_data(call, BROLLY_EXPERTS_SCALES + is_second),
      .format = weight->format,
      .activation = {.gate_limit = INFINITY, .result_limit = INFINITY},
      .scale = is_doubled ? 0.5f : 1,
      .rows = stored->rows,
      .packed_rows = stored->packed_rows,
      .bias_pitch = stored->rows,
      .bias_step = 1};
  if (!is_second) product.activation = node->params.experts.activation;
  if (stored->pairing == BROLLY_PAIRING_APART) {
    product.rows *= 2;
    product.up_bias = brolly_input_data(call, BROLLY_EXPERTS_UP_BIAS);
  } else if (product.activation.gated && product.bias) {
    bool alternates = stored->pairing == BROLLY_PAIRING_NONE;
    int64_t first_up = alternates ? 1 : stored->rows / 2;
    product.up_bias = brolly_offset(product.bias, first_up * brolly_type_size(weight->format.type));
    product.bias_step = alternates ? 2 : 1;
  }
  return (brolly_expert_problem_t){.product = product,
                                   .loader = loader_of(weight),
                                   .experts = count_experts(node),
                                   .k = node->params.experts.k,
                                   .is_second = is_second};
}

// A batch of tokens. The first product's x and the second's y are the node's.
typedef struct batch_t {
  brolly_expert_problem_t problems[2];
  brolly_route_t route;
  // Scratch memory that all batches share, taken when first needed. The first batch is the largest.
  int64_t most_choices;
  int32_t* indices;
  void* sorted;
} batch_t;

static brolly_status_t emit_route(brolly_emitter_t* emitter, const brolly_route_t* route) {
  bool on_cpu = brolly_emits_for_cpu(emitter);
  int64_t comparisons = (int64_t)route->experts * route->experts;
  brolly_grid_t grid = {
      .x = on_cpu ? brolly_min(route->tokens,
                               brolly_cpu_blocks(emitter->target, route->tokens, comparisons))
                  : route->tokens,
      .threads = BROLLY_SIMPLE_THREADS,
      .shared_bytes = (2 * route->experts + 1) * (int32_t)sizeof(int32_t)};
  return brolly_emit(emitter, on_cpu ? BROLLY_KERNEL_cpu_expert_route : BROLLY_KERNEL_expert_route,
                     grid, route, sizeof(*route));
}

static brolly_status_t emit_sort(brolly_emitter_t* emitter, batch_t* batch, int32_t group_rows,
                                 brolly_sort_choices_t* out_sort) {
  // A row and a token for each choice, the count of groups, and at most a group for each choice.
  int64_t most = batch->most_choices;
  if (!batch->indices) {
    void* memory = NULL;
    BROLLY_TRY(brolly_emitter_scratch(emitter, most + 1,
                                      2 * sizeof(int32_t) + sizeof(brolly_group_t), &memory));
    batch->indices = memory;
  }
  const brolly_route_t* route = &batch->route;
  *out_sort = (brolly_sort_choices_t){.choices = route->choices,
                                      .rows = batch->indices,
                                      .tokens = batch->indices + most,
                                      .group_count = batch->indices + 2 * most,
                                      .groups = (brolly_group_t*)(batch->indices + 2 * most + 1),
                                      .count = route->tokens * route->k,
                                      .experts = route->experts,
                                      .k = brolly_divisor(route->k),
                                      .group_rows = brolly_divisor(group_rows)};
  brolly_grid_t grid = {.x = 1,
                        .threads = BROLLY_SIMPLE_THREADS,
                        .shared_bytes = 2 * route->experts * (int32_t)sizeof(int32_t)};
  return brolly_emit(
      emitter,
      brolly_emits_for_cpu(emitter) ? BROLLY_KERNEL_cpu_expert_sort : BROLLY_KERNEL_expert_sort,
      grid, out_sort, sizeof(*out_sort));
}

// The second product's results take the place of the gathered tokens.
static brolly_status_t emit_sorted(brolly_emitter_t* emitter, batch_t* batch,
                                   const brolly_selector_t* gemms, int32_t group_rows) {
  brolly_expert_problem_t first = batch->problems[0];
  brolly_expert_problem_t second = batch->problems[1];
  brolly_type_t type = first.product.format.type;
  int32_t pitch = second.product.packed_rows;
  brolly_sort_choices_t sort;
  BROLLY_TRY(emit_sort(emitter, batch, group_rows, &sort));
  if (!batch->sorted) {
    BROLLY_TRY(brolly_emitter_scratch(emitter, batch->most_choices * pitch, brolly_type_size(type),
                                      &batch->sorted));
  }
  brolly_move_rows_t gather = {.x = first.product.x,
                               .y = batch->sorted,
                               .indices = sort.tokens,
                               .width = first.product.format.k,
                               .pitch = pitch,
                               .type = type};
  brolly_move_rows_t combine = {.x = batch->sorted,
                                .y = second.product.y,
                                .indices = sort.rows,
                                .choices = sort.choices,
                                .width = gather.width,
                                .pitch = pitch,
                                .k = first.k,
                                .type = type};
  first.product.x = second.product.y = batch->sorted;
  first.product.x_pitch = second.product.y_pitch = pitch;

  int64_t lanes = brolly_lanes(emitter);
  int64_t row_items = brolly_ceil_div(gather.width, lanes);
  brolly_item_kernel_t gathering = {BROLLY_KERNEL_cpu_expert_gather, BROLLY_KERNEL_expert_gather,
                                    sort.count * row_items, lanes};
  brolly_item_kernel_t combining = {BROLLY_KERNEL_cpu_expert_combine, BROLLY_KERNEL_expert_combine,
                                    first.tokens * row_items, lanes * first.k};
  BROLLY_TRY(brolly_emit_items(emitter, gathering, &gather, sizeof(gather)));
  BROLLY_TRY(brolly_launch_grouped_gemm(emitter, &first, gemms[0].kernel, &sort));
  BROLLY_TRY(brolly_launch_grouped_gemm(emitter, &second, gemms[1].kernel, &sort));
  return brolly_emit_items(emitter, combining, &combine, sizeof(combine));
}

static double cycles_of_both(const brolly_selector_t* selectors) {
  return selectors[0].has_choice && selectors[1].has_choice
             ? selectors[0].cycles + selectors[1].cycles
             : INFINITY;
}

static brolly_status_t emit_batch(brolly_emitter_t* emitter, batch_t* batch) {
  brolly_selector_t gemvs[2];
  brolly_selector_t gemms[2];
  int32_t group_rows = INT32_MAX;
  for (int i = 0; i < 2; ++i) {
    gemvs[i] = brolly_choose_expert_gemv(emitter->target, &batch->problems[i]);
    gemms[i] = brolly_choose_grouped_gemm(emitter->target, &batch->problems[i], &group_rows);
  }
  BROLLY_TRY(emit_route(emitter, &batch->route));
  if (cycles_of_both(gemvs) < cycles_of_both(gemms) + SORTING_LAUNCHES * BROLLY_LAUNCH_CYCLES) {
    for (int i = 0; i < 2; ++i) {
      BROLLY_TRY(brolly_launch_expert_gemv(emitter, &batch->problems[i], gemvs[i].kernel,
                                           batch->route.choices));
    }
    return NULL;
  }
  for (int i = 0; i < 2; ++i) BROLLY_TRY(brolly_check_choice(&gemms[i], "experts of this type"));
  return emit_sorted(emitter, batch, gemms, group_rows);
}

static void* row_at(const brolly_tensor_t* tensor, int64_t row) {
  if (!tensor) return NULL;
  return brolly_offset(tensor->data,
                       row * brolly_shape_last(&tensor->shape) * brolly_type_size(tensor->type));
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_experts_params_t* params = &call->node->params.experts;
  const brolly_tensor_t* x = call->inputs[BROLLY_EXPERTS_X];
  batch_t batch = {.problems = {problem_of(call, false), problem_of(call, true)},
                   .route = {.experts = count_experts(call->node),
                             .k = params->k,
                             .normalises = params->normalises,
                             .type = x->type}};
  brolly_expert_product_t* first = &batch.problems[0].product;
  brolly_expert_product_t* second = &batch.problems[1].product;
  int64_t tokens = x->count / first->format.k;
  int64_t step = brolly_ceil_div(tokens, brolly_ceil_div(tokens, MAX_CHOICES / params->k));
  batch.most_choices = step * params->k;
  first->x_pitch = second->y_pitch = first->format.k;
  first->y_pitch = second->x_pitch = first->packed_rows >> first->activation.gated;

  void* choices = NULL;
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, batch.most_choices, sizeof(brolly_choice_t), &choices));
  BROLLY_TRY(brolly_emitter_scratch(emitter, batch.most_choices * first->y_pitch,
                                    brolly_type_size(x->type), &first->y));
  batch.route.choices = choices;
  second->x = first->y;
  for (int64_t done = 0; done < tokens; done += step) {
    batch.route.tokens = (int32_t)brolly_min(step, tokens - done);
    batch.route.logits = row_at(call->inputs[BROLLY_EXPERTS_LOGITS], done);
    batch.route.weights = row_at(call->inputs[BROLLY_EXPERTS_WEIGHTS], done);
    batch.problems[0].tokens = batch.problems[1].tokens = batch.route.tokens;
    first->x = row_at(x, done);
    second->y = row_at(call->outputs[0], done);
    BROLLY_TRY(emit_batch(emitter, &batch));
  }
  return NULL;
}

const brolly_primitive_t brolly_primitive_experts = {.infer = infer, .emit = emit};
