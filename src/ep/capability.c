#include "src/ep/capability.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/base/trace.h"
#include "src/ep/describe.h"
#include "src/ep/overrides.h"
#include "src/ep/partition.h"
#include "src/onnx/compile.h"
#include "src/onnx/misread.h"

// Before this release, ORT leaves the values that subgraphs capture out of a fused node's inputs.
#define ORT_WITH_CAPTURES 27

typedef struct result_t {
  const char* name;
  size_t node;
} result_t;

typedef struct survey_t {
  brolly_describer_t describer;
  const OrtLogger* logger;
  brolly_claim_policy_t policy;
  const char* model_path;
  brolly_ort_nodes_t nodes;
  brolly_partition_node_t* verdicts;  // one for each node
  const char** labels;                // likewise; NULL for a node that is not ours to take
  result_t* results;                  // every node's outputs, sorted by name
  size_t result_count;
  size_t supported_count;
  brolly_fallback_t* fallback;
  bool is_decoder;
} survey_t;

// False for a node that a provider of higher priority has taken.
static bool is_unassigned(const brolly_ort_t* ort, const OrtNode* node) {
  const char* provider = NULL;
  brolly_ort_succeeded(ort, ort->api->Node_GetEpName(node, &provider));
  return !provider || !*provider;
}

static brolly_status_t claim(const brolly_ort_t* ort, const OrtNode* const* nodes, size_t count,
                             OrtEpGraphSupportInfo* claims) {
  OrtNodeFusionOptions options = {.ort_version_supported = ort->version,
                                  .drop_constant_initializers = true};
  return brolly_status_from_ort(
      ort, ort->ep_api->EpGraphSupportInfo_AddNodesToFuse(claims, nodes, count, &options));
}

static brolly_status_t check_overrides(const survey_t* survey, const brolly_onnx_node_t* node) {
  const char* name = NULL;
  BROLLY_TRY(brolly_find_override(survey->describer.ort, survey->policy.session, node, &name));
  if (!name) return NULL;
  return brolly_error(
      survey->policy.leaves_overrides ? BROLLY_UNSUPPORTED : BROLLY_INVALID_ARGUMENT,
      "AddInitializer replaces the weight '%s', and ONNX Runtime hides its value "
      "from plugins; use AddExternalInitializers for a weight in a file, or make "
      "the weight an input",
      name);
}

// NULL for a node to claim. A malformed one is claimed too, so that Compile raises its error.
static brolly_status_t check_node(const survey_t* survey, const OrtNode* source,
                                  brolly_onnx_node_t* node) {
  size_t captures = 0;
  BROLLY_TRY(brolly_describe_node(&survey->describer, source, node));
  BROLLY_TRY_ORT(survey->describer.ort, Node_GetNumImplicitInputs(source, &captures));
  brolly_status_t status = brolly_onnx_check_node(node, survey->model_path);
  if (status && brolly_status_code(status) == BROLLY_UNSUPPORTED) return status;
  brolly_status_free(status);
  BROLLY_TRY(brolly_forbid_misreading(node, check_overrides(survey, node)));
  if (!captures || survey->describer.ort->release >= ORT_WITH_CAPTURES) return NULL;
  return brolly_error(
      BROLLY_UNSUPPORTED,
      "its branches read values of the enclosing graph, which needs ONNX Runtime 1.%d",
      ORT_WITH_CAPTURES);
}

// For other types ORT's CPU provider often has no kernel, and the session would then fail. Its
// Where also lacks bool.
static bool has_common_types(const brolly_onnx_node_t* node) {
  for (size_t i = 0; i < node->input_count; ++i) {
    switch (node->inputs[i].type) {
      case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL:
        if (i > 0 && strcmp(node->op_type, "Where") == 0) return false;
        break;
      case ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED:
      case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT:
      case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16:
      case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32:
      case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64:
        break;
      default:
        return false;
    }
  }
  return true;
}

static size_t estimate_work(const brolly_onnx_node_t* node) {
  static const char* const heavy_words[] = {"MatMul", "Gemm", "Conv", "Attention", "Einsum",
                                            "If",     "Loop", "Scan", "MoE"};
  static const char* const views[] = {"Identity", "Dropout", "Reshape",
                                      "Flatten",  "Squeeze", "Unsqueeze"};
  if (!has_common_types(node)) return BROLLY_HEAVY_WORK;
  for (size_t i = 0; i < BROLLY_COUNT_OF(heavy_words); ++i) {
    if (strstr(node->op_type, heavy_words[i])) return BROLLY_HEAVY_WORK;
  }
  for (size_t i = 0; i < BROLLY_COUNT_OF(views); ++i) {
    if (strcmp(node->op_type, views[i]) == 0) return 0;
  }
  const brolly_onnx_value_t* result = node->output_count ? node->outputs : NULL;
  bool is_shape = result && result->type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 &&
                  (result->rank == 0 || result->rank == 1);
  return !is_shape;
}

static void report_left(const survey_t* survey, size_t index, const char* reason) {
  const char* label = survey->labels[index];
  brolly_fallback_t* fallback = survey->fallback;
  brolly_ort_log(survey->describer.ort, survey->logger, ORT_LOGGING_LEVEL_INFO,
                 "brolly declines %s: %s", label, reason);
  brolly_trace_now((brolly_trace_event_t){"declined", reason, label});
  if (fallback->left_count++) return;
  (void)snprintf(fallback->first_reason, sizeof(fallback->first_reason), "%s: %s", label, reason);
}

static brolly_status_t judge_node(survey_t* survey, size_t index) {
  if (!is_unassigned(survey->describer.ort, survey->nodes.items[index])) return NULL;
  brolly_onnx_node_t node = {0};
  brolly_status_t reason = check_node(survey, survey->nodes.items[index], &node);
  if (reason && brolly_status_code(reason) != BROLLY_UNSUPPORTED) return reason;
  survey->labels[index] = brolly_onnx_label(survey->describer.arena, &node);
  if (!survey->labels[index]) {
    return brolly_status_join(brolly_status_from_code(BROLLY_OUT_OF_MEMORY), reason);
  }
  if (!reason) {
    survey->verdicts[index] = (brolly_partition_node_t){true, .work = estimate_work(&node)};
    survey->is_decoder |= strcmp(node.op_type, "GroupQueryAttention") == 0 ||
                          strcmp(node.op_type, "PagedAttention") == 0 ||
                          strcmp(node.op_type, "MatMulNBits") == 0 || strstr(node.op_type, "MoE");
    ++survey->supported_count;
    return NULL;
  }
  report_left(survey, index, brolly_status_message(reason));
  brolly_status_free(reason);
  return NULL;
}

static int compare_results(const void* a, const void* b) {
  return strcmp(((const result_t*)a)->name, ((const result_t*)b)->name);
}

// ORT 1.24's own ValueInfo_GetValueProducer crashes on a node that leaves an output out.
static brolly_status_t index_results(survey_t* survey) {
  const brolly_ort_t* ort = survey->describer.ort;
  size_t total = 0;
  for (size_t i = 0; i < survey->nodes.count; ++i) {
    size_t count = 0;
    BROLLY_TRY_ORT(ort, Node_GetNumOutputs(survey->nodes.items[i], &count));
    total += count;
  }
  BROLLY_TRY(
      brolly_describer_allocate(&survey->describer, total, sizeof(result_t), &survey->results));
  for (size_t i = 0; i < survey->nodes.count; ++i) {
    brolly_ort_values_t outputs = {0};
    BROLLY_TRY(brolly_list_outputs(&survey->describer, survey->nodes.items[i], &outputs));
    for (size_t k = 0; k < outputs.count; ++k) {
      if (!outputs.items[k]) continue;
      result_t* result = &survey->results[survey->result_count++];
      result->node = i;
      BROLLY_TRY_ORT(ort, GetValueInfoName(outputs.items[k], &result->name));
    }
  }
  qsort(survey->results, survey->result_count, sizeof(result_t), compare_results);
  return NULL;
}

static bool is_sequence(const brolly_ort_t* ort, const OrtValueInfo* value) {
  const OrtTypeInfo* type = NULL;
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  return value && brolly_ort_succeeded(ort, ort->api->GetValueInfoTypeInfo(value, &type)) && type &&
         brolly_ort_succeeded(ort, ort->api->GetOnnxTypeFromTypeInfo(type, &kind)) &&
         kind == ONNX_TYPE_SEQUENCE;
}

// ORT gives a fused node no way to take or make a sequence.
static void leave_for_sequence(survey_t* survey, size_t index) {
  survey->verdicts[index].supported = false;
  --survey->supported_count;
  report_left(survey, index, "a sequence would have to pass between brolly and ONNX Runtime");
}

static brolly_status_t check_results(survey_t* survey, size_t index) {
  const brolly_ort_t* ort = survey->describer.ort;
  brolly_ort_values_t outputs = {0};
  BROLLY_TRY(brolly_list_outputs(&survey->describer, survey->nodes.items[index], &outputs));
  for (size_t i = 0; i < outputs.count && survey->verdicts[index].supported; ++i) {
    bool leaves = false;
    if (!is_sequence(ort, outputs.items[i])) continue;
    BROLLY_TRY_ORT(ort, ValueInfo_IsGraphOutput(outputs.items[i], &leaves));
    if (leaves) leave_for_sequence(survey, index);
  }
  return NULL;
}

static brolly_status_t link_node(survey_t* survey, size_t index) {
  const brolly_ort_t* ort = survey->describer.ort;
  brolly_ort_values_t operands = {0};
  size_t* producers = NULL;
  size_t count = 0;
  BROLLY_TRY(brolly_list_operands(&survey->describer, survey->nodes.items[index], &operands));
  BROLLY_TRY(
      brolly_describer_allocate(&survey->describer, operands.count, sizeof(size_t), &producers));
  for (size_t i = 0; i < operands.count; ++i) {
    result_t wanted = {0};
    if (!operands.items[i]) continue;
    BROLLY_TRY_ORT(ort, GetValueInfoName(operands.items[i], &wanted.name));
    const result_t* result =
        bsearch(&wanted, survey->results, survey->result_count, sizeof(wanted), compare_results);
    if (result) producers[count++] = result->node;
    if (!is_sequence(ort, operands.items[i])) continue;
    if (result) {
      size_t* tie = &producers[survey->verdicts[index].tie_count++];
      producers[count - 1] = *tie;
      *tie = result->node;
    } else if (survey->verdicts[index].supported) {
      leave_for_sequence(survey, index);
    }
  }
  survey->verdicts[index].producers = producers;
  survey->verdicts[index].producer_count = count;
  return check_results(survey, index);
}

// Sorts the supported nodes by stage, by counting, and claims each stage's nodes together.
static brolly_status_t claim_groups(const survey_t* survey, OrtEpGraphSupportInfo* claims) {
  const brolly_partition_node_t* verdicts = survey->verdicts;
  size_t stage_count = brolly_partition(survey->verdicts, survey->nodes.count);
  size_t* cursors = NULL;
  const OrtNode** sorted = NULL;
  BROLLY_TRY(
      brolly_describer_allocate(&survey->describer, stage_count + 1, sizeof(size_t), &cursors));
  BROLLY_TRY(brolly_describer_allocate(&survey->describer, survey->supported_count, sizeof(void*),
                                       &sorted));
  for (size_t i = 0; i < survey->nodes.count; ++i) {
    if (verdicts[i].supported) ++cursors[verdicts[i].stage + 1];
  }
  for (size_t stage = 0; stage < stage_count; ++stage) cursors[stage + 1] += cursors[stage];
  for (size_t i = 0; i < survey->nodes.count; ++i) {
    if (verdicts[i].supported) sorted[cursors[verdicts[i].stage]++] = survey->nodes.items[i];
  }
  for (size_t stage = 0, begin = 0; stage < stage_count; begin = cursors[stage++]) {
    BROLLY_TRY(claim(survey->describer.ort, sorted + begin, cursors[stage] - begin, claims));
  }
  return NULL;
}

static brolly_status_t leave_small_islands(survey_t* survey) {
  size_t count = survey->nodes.count;
  brolly_island_t* islands = NULL;
  bool* was_supported = NULL;
  BROLLY_TRY(brolly_describer_allocate(&survey->describer, count, sizeof(*islands), &islands));
  BROLLY_TRY(brolly_describer_allocate(&survey->describer, count, sizeof(bool), &was_supported));
  for (size_t i = 0; i < count; ++i) was_supported[i] = survey->verdicts[i].supported;
  brolly_partition(survey->verdicts, count);
  brolly_drop_small_islands(survey->verdicts, count, islands);
  for (size_t i = 0; i < count; ++i) {
    if (survey->verdicts[i].supported == was_supported[i]) continue;
    --survey->supported_count;
    report_left(survey, i, "it lies among declined nodes, and would not pay for its copies");
  }
  return NULL;
}

static brolly_status_t keep_sequences_whole(survey_t* survey) {
  size_t count = survey->nodes.count;
  brolly_partition_node_t* trial = NULL;
  BROLLY_TRY(brolly_describer_allocate(&survey->describer, count, sizeof(*trial), &trial));
  memcpy(trial, survey->verdicts, count * sizeof(*trial));
  brolly_drop_broken_ties(trial, count);
  for (size_t i = 0; i < count; ++i) {
    if (survey->verdicts[i].supported && !trial[i].supported) leave_for_sequence(survey, i);
  }
  return NULL;
}

// ORT offers a node's subgraphs before the node itself, which can be taken whole only if they are
// left.
static bool is_left_for(const survey_t* survey, const OrtNode* parent) {
  brolly_onnx_node_t node = {0};
  brolly_status_t reason = check_node(survey, parent, &node);
  bool is_taken = !reason;
  brolly_status_free(reason);
  return is_taken;
}

static brolly_status_t survey_and_claim(survey_t* survey, const OrtGraph* graph,
                                        OrtEpGraphSupportInfo* claims) {
  const brolly_ort_t* ort = survey->describer.ort;
  brolly_fallback_t* fallback = survey->fallback;
  const OrtNode* parent = NULL;
  BROLLY_TRY(brolly_trace_start());
  BROLLY_TRY(brolly_describe_model_path(&survey->describer, graph, &survey->model_path));
  BROLLY_TRY_ORT(ort, Graph_GetParentNode(graph, &parent));
  if (fallback->is_complete) *fallback = (brolly_fallback_t){.has_warned = fallback->has_warned};
  if (parent && is_left_for(survey, parent)) return NULL;

  BROLLY_TRY(brolly_list_nodes(&survey->describer, graph, &survey->nodes));
  size_t count = survey->nodes.count;
  BROLLY_TRY(brolly_describer_allocate(&survey->describer, count, sizeof(*survey->verdicts),
                                       &survey->verdicts));
  BROLLY_TRY(brolly_describer_allocate(&survey->describer, count, sizeof(char*), &survey->labels));
  for (size_t i = 0; i < count; ++i) BROLLY_TRY(judge_node(survey, i));
  BROLLY_TRY(index_results(survey));
  for (size_t i = 0; i < count; ++i) BROLLY_TRY(link_node(survey, i));
  if (survey->policy.decoders_only && !survey->is_decoder) {
    if (parent || fallback->has_warned) return NULL;
    fallback->has_warned = true;
    brolly_ort_log(ort, survey->logger, ORT_LOGGING_LEVEL_WARNING,
                   "brolly has no GPU, and leaves a model that is no decoder to ONNX Runtime. "
                   "Set profile=cpu to run it on brolly's CPU backend.");
    return NULL;
  }
  if (survey->policy.weighs_copies) BROLLY_TRY(leave_small_islands(survey));
  BROLLY_TRY(keep_sequences_whole(survey));
  fallback->node_count += count;
  fallback->is_complete = !parent;
  if (survey->supported_count) return claim_groups(survey, claims);
  // With no claim no Compile follows, and only that can fail the session.
  if (survey->policy.strict && fallback->left_count)
    return brolly_claim_any_node(ort, graph, claims);
  return brolly_report_fallback(ort, survey->logger, false, fallback);
}

brolly_status_t brolly_claim_supported_nodes(const brolly_ort_t* ort, const OrtLogger* logger,
                                             brolly_claim_policy_t policy, const OrtGraph* graph,
                                             OrtEpGraphSupportInfo* claims,
                                             brolly_fallback_t* fallback) {
  brolly_arena_t arena = {0};
  survey_t survey = {.describer = {.ort = ort, .arena = &arena},
                     .logger = logger,
                     .policy = policy,
                     .fallback = fallback};
  brolly_status_t status = survey_and_claim(&survey, graph, claims);
  brolly_arena_clear(&arena);
  return status;
}

brolly_status_t brolly_report_fallback(const brolly_ort_t* ort, const OrtLogger* logger,
                                       bool strict, brolly_fallback_t* fallback) {
  if (!fallback->left_count) return NULL;
  if (strict) {
    return brolly_error(BROLLY_UNSUPPORTED,
                        "strict=1 forbids leaving a node to another provider: %s",
                        fallback->first_reason);
  }
  if (!fallback->is_complete || fallback->has_warned) return NULL;
  fallback->has_warned = true;
  brolly_ort_log(ort, logger, ORT_LOGGING_LEVEL_WARNING,
                 "brolly leaves %zu of %zu nodes to other providers; `brolly explain` or log level "
                 "INFO lists them. "
                 "The first is %s",
                 fallback->left_count, fallback->node_count, fallback->first_reason);
  return NULL;
}

brolly_status_t brolly_claim_any_node(const brolly_ort_t* ort, const OrtGraph* graph,
                                      OrtEpGraphSupportInfo* claims) {
  brolly_arena_t arena = {0};
  brolly_describer_t describer = {.ort = ort, .arena = &arena};
  brolly_ort_nodes_t nodes = {0};
  brolly_status_t status = brolly_list_nodes(&describer, graph, &nodes);
  for (size_t i = 0; !status && i < nodes.count; ++i) {
    if (!is_unassigned(ort, nodes.items[i])) continue;
    status = claim(ort, &nodes.items[i], 1, claims);
    break;
  }
  brolly_arena_clear(&arena);
  return status;
}
