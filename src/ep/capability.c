#include "src/ep/capability.h"

#include <stdlib.h>
#include <string.h>

#include "src/ep/describe.h"
#include "src/ep/partition.h"
#include "src/onnx/compile.h"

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
  result_t* results;                  // every node's outputs, sorted by name
  size_t result_count;
  size_t supported_count;
  size_t declined_count;
  const char* first_reason;
  bool is_decoder;
  bool has_captures;  // some node reads a value of an enclosing graph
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

// NULL for a node to claim. A malformed one is claimed too, so that Compile raises its error.
static brolly_status_t check_node(const survey_t* survey, const OrtNode* source,
                                  brolly_onnx_node_t* node) {
  size_t captures = 0;
  BROLLY_TRY(brolly_describe_node(&survey->describer, source, node));
  BROLLY_TRY_ORT(survey->describer.ort, Node_GetNumImplicitInputs(source, &captures));
  // Most releases of ORT leave captured values out of a fused node's inputs.
  if (captures) {
    return brolly_error(BROLLY_UNSUPPORTED, "its subgraphs read values of the enclosing graph");
  }
  brolly_status_t status = brolly_onnx_check_node(node, survey->model_path);
  if (!status || brolly_status_code(status) == BROLLY_UNSUPPORTED) return status;
  brolly_status_free(status);
  return NULL;
}

static brolly_status_t judge_node(survey_t* survey, size_t index) {
  const brolly_ort_t* ort = survey->describer.ort;
  if (!is_unassigned(ort, survey->nodes.items[index])) return NULL;
  brolly_onnx_node_t node = {0};
  brolly_status_t reason = check_node(survey, survey->nodes.items[index], &node);
  if (!reason) {
    survey->verdicts[index].supported = true;
    survey->is_decoder |= strcmp(node.op_type, "GroupQueryAttention") == 0 ||
                          strcmp(node.op_type, "MatMulNBits") == 0;
    ++survey->supported_count;
    return NULL;
  }
  if (brolly_status_code(reason) != BROLLY_UNSUPPORTED) return reason;

  reason = brolly_status_prefix(reason, "%s node '%s'", node.op_type, node.name);
  if (survey->policy.strict) {
    return brolly_status_prefix(reason, "strict=1 forbids leaving a node to another provider");
  }
  const char* message = brolly_status_message(reason);
  brolly_ort_log(ort, survey->logger, ORT_LOGGING_LEVEL_INFO, "brolly declines %s", message);
  brolly_status_t status = NULL;
  if (!survey->declined_count++) {
    status =
        brolly_describer_copy(&survey->describer, message, strlen(message), &survey->first_reason);
  }
  brolly_status_free(reason);
  return status;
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
    bool captured = false;
    if (!operands.items[i]) continue;
    BROLLY_TRY_ORT(ort, ValueInfo_IsFromOuterScope(operands.items[i], &captured));
    survey->has_captures |= captured;
    BROLLY_TRY_ORT(ort, GetValueInfoName(operands.items[i], &wanted.name));
    const result_t* result =
        bsearch(&wanted, survey->results, survey->result_count, sizeof(wanted), compare_results);
    if (result) producers[count++] = result->node;
  }
  survey->verdicts[index].producers = producers;
  survey->verdicts[index].producer_count = count;
  return NULL;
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

// ORT offers an If's branches before the If itself, which can be taken whole only if they are left.
static brolly_status_t is_left_for_parent(const survey_t* survey, const OrtGraph* graph,
                                          bool* out_left) {
  const brolly_ort_t* ort = survey->describer.ort;
  const OrtNode* parent = NULL;
  const char* op_type = "";
  BROLLY_TRY_ORT(ort, Graph_GetParentNode(graph, &parent));
  if (parent) BROLLY_TRY_ORT(ort, Node_GetOperatorType(parent, &op_type));
  *out_left = strcmp(op_type, "If") == 0 && !survey->declined_count && !survey->has_captures;
  return NULL;
}

static brolly_status_t survey_and_claim(survey_t* survey, const OrtGraph* graph,
                                        OrtEpGraphSupportInfo* claims) {
  const brolly_ort_t* ort = survey->describer.ort;
  BROLLY_TRY(brolly_describe_model_path(&survey->describer, graph, &survey->model_path));
  BROLLY_TRY(brolly_list_nodes(&survey->describer, graph, &survey->nodes));
  BROLLY_TRY(brolly_describer_allocate(&survey->describer, survey->nodes.count,
                                       sizeof(*survey->verdicts), &survey->verdicts));
  for (size_t i = 0; i < survey->nodes.count; ++i) BROLLY_TRY(judge_node(survey, i));
  BROLLY_TRY(index_results(survey));
  for (size_t i = 0; i < survey->nodes.count; ++i) BROLLY_TRY(link_node(survey, i));

  bool left = false;
  BROLLY_TRY(is_left_for_parent(survey, graph, &left));
  if (left) return NULL;
  if (survey->policy.decoders_only && !survey->is_decoder) {
    brolly_ort_log(ort, survey->logger, ORT_LOGGING_LEVEL_INFO,
                   "brolly has no GPU, and leaves a model that is no decoder to ONNX Runtime. "
                   "Set profile=cpu to run it on brolly's CPU backend.");
    return NULL;
  }
  if (survey->declined_count) {
    brolly_ort_log(ort, survey->logger, ORT_LOGGING_LEVEL_WARNING,
                   "brolly leaves %zu of %zu nodes to other providers; log level INFO lists them. "
                   "The first is %s",
                   survey->declined_count, survey->nodes.count, survey->first_reason);
  }
  return claim_groups(survey, claims);
}

brolly_status_t brolly_claim_supported_nodes(const brolly_ort_t* ort, const OrtLogger* logger,
                                             brolly_claim_policy_t policy, const OrtGraph* graph,
                                             OrtEpGraphSupportInfo* claims) {
  brolly_arena_t arena = {0};
  survey_t survey = {
      .describer = {.ort = ort, .arena = &arena}, .logger = logger, .policy = policy};
  brolly_status_t status = survey_and_claim(&survey, graph, claims);
  brolly_arena_clear(&arena);
  return status;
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
