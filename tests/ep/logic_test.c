// The plugin's pure functions: partitioning and routing.
#include "src/base/checked.h"
#include "src/ep/partition.h"
#include "src/ep/routing.h"
#include "tests/ep/check.h"

enum { NODES = 24, MAX_PRODUCERS = 3 };

static size_t random_below(uint64_t* state, size_t bound) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return (size_t)(*state >> 33) % bound;
}

// True if a path that starts in the group passes through a node outside it and comes back.
static bool leaves_and_returns(const brolly_partition_node_t* nodes, size_t stage) {
  bool after_group[NODES] = {0};
  for (size_t i = 0; i < NODES; ++i) {
    bool inside = nodes[i].supported && nodes[i].stage == stage;
    for (size_t p = 0; p < nodes[i].producer_count; ++p) {
      size_t producer = nodes[i].producers[p];
      if (inside && after_group[producer]) return true;
      bool from_inside = nodes[producer].supported && nodes[producer].stage == stage;
      after_group[i] |= !inside && (from_inside || after_group[producer]);
    }
  }
  return false;
}

static void random_graphs_split_into_convex_groups(void** state) {
  (void)state;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    uint64_t random = seed;
    brolly_partition_node_t nodes[NODES];
    size_t producers[NODES][MAX_PRODUCERS];
    for (size_t i = 0; i < NODES; ++i) {
      nodes[i] = (brolly_partition_node_t){
          .supported = random_below(&random, 4) != 0,
          .producers = producers[i],
          .producer_count = i ? random_below(&random, MAX_PRODUCERS + 1) : 0};
      for (size_t p = 0; p < nodes[i].producer_count; ++p) {
        producers[i][p] = random_below(&random, i);
      }
    }
    size_t stage_count = brolly_partition(nodes, NODES);
    size_t sizes[NODES] = {0};
    for (size_t i = 0; i < NODES; ++i) {
      if (!nodes[i].supported) continue;
      assert_true(nodes[i].stage < stage_count);
      ++sizes[nodes[i].stage];
    }
    for (size_t stage = 0; stage < stage_count; ++stage) {
      assert_true(sizes[stage] > 0);
      assert_false(leaves_and_returns(nodes, stage));
    }
  }
}

static void unsupported_nodes_at_the_ends_leave_one_group(void** state) {
  (void)state;
  const size_t previous[] = {0, 1, 2};
  brolly_partition_node_t chain[] = {
      {false}, {true, &previous[0], 1}, {true, &previous[1], 1}, {false, &previous[2], 1}};
  assert_int_equal(brolly_partition(chain, BROLLY_COUNT_OF(chain)), 1);
}

static brolly_route_t route(brolly_route_request_t request) {
  brolly_route_t result;
  assert_null(brolly_route(&request, &result));
  return result;
}

static void only_auto_on_the_cpu_leaves_other_models(void** state) {
  (void)state;
  const char* autos[] = {"", "auto", "AUTO", "0"};
  for (size_t i = 0; i < BROLLY_COUNT_OF(autos); ++i) {
    assert_true(route((brolly_route_request_t){autos[i], BROLLY_BACKEND_CPU}).decoders_only);
    assert_false(route((brolly_route_request_t){autos[i], BROLLY_BACKEND_HIP}).decoders_only);
  }
  assert_false(route((brolly_route_request_t){"cpu", BROLLY_BACKEND_CPU}).decoders_only);
}

static void each_spelling_names_its_backend(void** state) {
  (void)state;
  const struct {
    const char* profile;
    const char* absent;
  } rows[] = {{"llm"},
              {"Hip"},
              {"5"},
              {"CUDA"},
              {"cpu", "cpu"},
              {"MIGraphX", "migraphx"},
              {"2", "migraphx"},
              {"3", "migraphx"},
              {"optimize", "migraphx"},
              {"1", "directml"},
              {"4", "directml"},
              {"DirectML", "directml"},
              {"eager", "directml"},
              {"directx", "directml"}};
  for (size_t i = 0; i < BROLLY_COUNT_OF(rows); ++i) {
    const char* absent =
        route((brolly_route_request_t){rows[i].profile, BROLLY_BACKEND_CUDA}).absent;
    assert_string_equal(absent ? absent : "", rows[i].absent ? rows[i].absent : "");
  }
}

static void auto_prefers_our_engine_and_then_amds_order(void** state) {
  (void)state;
  enum { OTHER, MIGRAPHX, DIRECTML, ALL };
  const brolly_candidate_t delegates[] = {{"other", true}, {"migraphx", true}, {"directml", true}};
  const struct {
    const char* architecture;
    bool lacks_engine;
    bool for_webnn;
    size_t installed;  // the first so many
    int expected;
  } rows[] = {
      {"gfx1151", false, false, ALL, BROLLY_OWN_ENGINE},
      {"gfx1151", false, true, ALL, DIRECTML},
      {"gfx1151", false, true, DIRECTML, BROLLY_OWN_ENGINE},
      {"gfx1170", true, false, ALL, DIRECTML},
      {"gfx1170", true, false, DIRECTML, MIGRAPHX},
      {"gfx1250", true, false, ALL, MIGRAPHX},
      {"gfx906", true, false, ALL, DIRECTML},
      {"gfx906", true, false, MIGRAPHX, OTHER},
      {"gfx906", true, false, 0, BROLLY_OWN_ENGINE},
  };
  for (size_t i = 0; i < BROLLY_COUNT_OF(rows); ++i) {
    brolly_route_request_t request = {"auto",
                                      BROLLY_BACKEND_HIP,
                                      rows[i].lacks_engine,
                                      rows[i].architecture,
                                      rows[i].for_webnn,
                                      delegates,
                                      rows[i].installed};
    assert_int_equal(route(request).delegate, rows[i].expected);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_graphs_split_into_convex_groups),
      cmocka_unit_test(unsupported_nodes_at_the_ends_leave_one_group),
      cmocka_unit_test(only_auto_on_the_cpu_leaves_other_models),
      cmocka_unit_test(auto_prefers_our_engine_and_then_amds_order),
      cmocka_unit_test(each_spelling_names_its_backend),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
