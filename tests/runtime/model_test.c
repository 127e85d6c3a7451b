// Random graphs of operations, checked against a sequential model. A graph's seed is its number.
#include "tests/runtime/harness.h"

#define MAX_QUEUES 64
#define MAX_NODES 1000
#define MAX_DEPENDENCIES 3
#define UNTOUCHED 0xffffffffU

typedef enum fate_t { FATE_RUNS, FATE_WAIT_FAILS, FATE_CANCELLED } fate_t;

// A node copies the cell of `source` into its own, or stores its own number if it is the source.
typedef struct node_t {
  int queue;
  int next_on_queue;
  int source;
  int dependencies[MAX_DEPENDENCIES];
  int dependency_count;
  fate_t fate;
  brolly_semaphore_t* done;
  brolly_semaphore_t* trigger;  // what a node that is not to run waits for
  uint64_t ticket;
  // The model's verdict.
  bool fails;
  uint32_t cell;
} node_t;

typedef struct graph_t {
  uint64_t seed;
  int queue_count;
  int node_count;
  int first_on_queue[MAX_QUEUES];
  node_t nodes[MAX_NODES];
} graph_t;

static void invent_node(graph_t* graph, int index, int* last_on_queue) {
  node_t* node = &graph->nodes[index];
  *node = (node_t){.queue = draw(&graph->seed, graph->queue_count), .next_on_queue = -1};
  int previous = last_on_queue[node->queue];
  *(previous < 0 ? &graph->first_on_queue[node->queue] : &graph->nodes[previous].next_on_queue) =
      index;
  last_on_queue[node->queue] = index;
  uint64_t luck = draw(&graph->seed, 200);
  node->fate = luck == 0 ? FATE_WAIT_FAILS : luck == 1 ? FATE_CANCELLED : FATE_RUNS;
  node->fails = node->fate != FATE_RUNS;
  node->source = previous >= 0 && luck % 4 ? previous : index;
  node->dependency_count = index ? draw(&graph->seed, MAX_DEPENDENCIES + 1) : 0;
  for (int i = 0; i < node->dependency_count; i++) {
    int dependency = node->dependencies[i] = draw(&graph->seed, index);
    node->fails = node->fails || graph->nodes[dependency].fails;
    if (draw(&graph->seed, 2)) node->source = dependency;
  }
  node->cell = node->source == index ? (uint32_t)index : graph->nodes[node->source].cell;
  if (node->fails) node->cell = UNTOUCHED;
  OK(brolly_semaphore_create(0, &node->done));
  if (node->fate != FATE_RUNS) OK(brolly_semaphore_create(0, &node->trigger));
}

static void invent(graph_t* graph, uint64_t seed) {
  graph->seed = seed;
  graph->queue_count = 1 + draw(&graph->seed, 1 << draw(&graph->seed, 7));
  graph->node_count = 1 + draw(&graph->seed, MAX_NODES >> draw(&graph->seed, 8));
  int last_on_queue[MAX_QUEUES];
  for (int i = 0; i < MAX_QUEUES; i++) graph->first_on_queue[i] = last_on_queue[i] = -1;
  for (int i = 0; i < graph->node_count; i++) invent_node(graph, i, last_on_queue);
}

static void submit(graph_t* graph, int index, brolly_queue_t* on, brolly_buffer_t* cells) {
  node_t* node = &graph->nodes[index];
  brolly_timepoint_t waits[MAX_DEPENDENCIES + 1];
  brolly_order_t* order = ticketed(SIGNAL(node->done, 1), &node->ticket);
  order->waits = waits;
  for (int i = 0; i < node->dependency_count; i++) {
    waits[order->wait_count++] = (brolly_timepoint_t){graph->nodes[node->dependencies[i]].done, 1};
  }
  if (node->trigger) waits[order->wait_count++] = (brolly_timepoint_t){node->trigger, 1};
  OK(node->source == index
         ? brolly_queue_fill(on, order, cells, 4 * index, 4, &index, 4)
         : brolly_queue_copy(on, order, cells, 4 * node->source, cells, 4 * index, 4));
}

static void seal_fate(const node_t* node, brolly_queue_t* on) {
  if (node->fate == FATE_WAIT_FAILS)
    OK(brolly_semaphore_fail(node->trigger, BROLLY_IO_ERROR, NULL));
  if (node->fate == FATE_CANCELLED) brolly_queue_cancel(on, node->ticket);
}

// Each queue gets its nodes in order, and the queues take turns at random.
static void run(graph_t* graph, brolly_queue_t** queues, brolly_buffer_t* cells) {
  for (int submitted = 0; submitted < graph->node_count; submitted++) {
    int on = draw(&graph->seed, graph->queue_count);
    while (graph->first_on_queue[on] < 0) on = (on + 1) % graph->queue_count;
    int index = graph->first_on_queue[on];
    graph->first_on_queue[on] = graph->nodes[index].next_on_queue;
    submit(graph, index, queues[on], cells);
    if (draw(&graph->seed, 2)) seal_fate(&graph->nodes[index], queues[on]);
  }
  for (int i = graph->node_count; i--;) seal_fate(&graph->nodes[i], queues[graph->nodes[i].queue]);
}

static bool matches_model(graph_t* graph, brolly_buffer_t* cells) {
  bool matches = true;
  for (node_t* node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
    brolly_status_t status = WAIT(node->done, 1);
    matches = matches && (status != NULL) == node->fails;
    brolly_status_free(status);
    brolly_semaphore_release(node->done);
    brolly_semaphore_release(node->trigger);
  }
  uint32_t found[MAX_NODES];
  read_back(cells, 0, found, sizeof(found));
  for (int i = 0; i < MAX_NODES; i++) {
    matches = matches && found[i] == (i < graph->node_count ? graph->nodes[i].cell : UNTOUCHED);
  }
  return matches;
}

TEST(stress_03_model_check) {
  static graph_t graph;
  brolly_queue_t* queues[MAX_QUEUES];
  for (int i = 0; i < MAX_QUEUES; i++) queues[i] = new_queue(0);
  brolly_buffer_t* cells = new_buffer(BROLLY_MEMORY_DEVICE, 4 * MAX_NODES);
  for (uint64_t seed = 0; seed < scaled(40, 1000, 100000); seed++) {
    feed_watchdog();
    make_hostile(seed % 4 == 0);
    OK(fill_words(queue, NULL, cells, UNTOUCHED));
    OK(IDLE(queue));
    invent(&graph, seed);
    run(&graph, queues, cells);
    if (!matches_model(&graph, cells)) fail_msg("graph %d differs from the model", (int)seed);
  }
}
