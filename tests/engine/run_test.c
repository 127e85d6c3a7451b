// Loading and running on the device that the one argument names, in ways that ONNX Runtime's own
// checks would hide.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "src/runtime/direct.h"
#include "tests/engine/bad_shapes.h"
#include "tests/engine/builder.h"

#define ROWS 8
#define OUTPUT_BYTES 4096

static brolly_device_t* device;
static brolly_queue_t* queue;
static void* output;

static brolly_status_t provide_output(void* context, size_t index, const int64_t* dims, size_t rank,
                                      void** out_data) {
  (void)context, (void)index, (void)dims, (void)rank;
  *out_data = output;
  return NULL;
}

// A lookup in the numbers 0 to ROWS - 1, which are in the file at `location` if that is not NULL.
static brolly_status_t compile_lookup(const char* model_path, const char* location, uint64_t offset,
                                      brolly_model_t** out_model) {
  builder_t* b = start_graph(1);
  b->graph.model_path = model_path;
  value_t table = add_constant(b, SHAPE(ROWS));
  table.location = location;
  table.offset = offset;
  add_output(b, NODE(b, "Gather", table, add_input(b, BROLLY_TYPE_I64, SHAPE(-1))));
  brolly_status_t status = brolly_onnx_compile(&b->graph, device, NULL, out_model);
  free_graph(b);
  return status;
}

static brolly_status_t submit(brolly_model_t* model, int64_t index, brolly_run_t** out_run) {
  brolly_run_input_t input = {&index, (int64_t[]){1}, 1, .on_host = true};
  brolly_run_request_t request = {queue, &input, provide_output};
  return brolly_model_submit(model, &request, out_run);
}

static void expect_output(int64_t expected) {
  float actual;
  expect_ok(brolly_direct_download(queue, &actual, output, sizeof(actual)));
  assert_true(actual == (float)expected);
}

static void expect_lookup(brolly_model_t* model, int64_t index) {
  brolly_run_t* run;
  expect_ok(submit(model, index, &run));
  expect_output(index);
  expect_ok(brolly_run_finish(run));
}

static void write_table(const char* path) {
  FILE* file = fopen(path, "wb");
  if (!file) abort();
  for (int row = 0; row < ROWS; ++row)
    assert_int_equal(fwrite(&(float){row}, sizeof(float), 1, file), 1);
  assert_int_equal(fclose(file), 0);
}

static void weights_stay_beside_the_model(void** state) {
  (void)state;
  static const char* const folders[] = {"blobs", "snapshot", "snapshot2"};
  static const char* const files[] = {"outside.bin", "blobs/model", "blobs/weights",
                                      "snapshot/own.bin", "snapshot2/other.bin"};
  static const char* const links[][2] = {{"../blobs/model", "snapshot/model.onnx"},
                                         {"../blobs/weights", "snapshot/linked.bin"},
                                         {"../outside.bin", "snapshot/escape.bin"},
                                         {"../snapshot2", "snapshot/sibling"}};
  static const struct {
    const char* location;
    uint64_t offset;
    const char* error;
  } cases[] = {
      {"own.bin"},
      {"./linked.bin"},
      {"../outside.bin", 0, "outside the model's folder"},
      {"sub/../../outside.bin", 0, "outside the model's folder"},
      {"/outside.bin", 0, "outside the model's folder"},
      {"escape.bin", 0, "outside the model's folder"},
      {"sibling/other.bin", 0, "outside the model's folder"},
      {"absent.bin", 0, "absent.bin"},
      {"own.bin", 1, "truncated"},
      {"own.bin", UINT64_MAX - 1, "truncated"},
  };
  char root[] = "weights.XXXXXX";
  assert_non_null(mkdtemp(root));
  assert_int_equal(chdir(root), 0);
  for (size_t i = 0; i < BROLLY_COUNT_OF(folders); ++i)
    assert_int_equal(mkdir(folders[i], 0700), 0);
  for (size_t i = 0; i < BROLLY_COUNT_OF(files); ++i) write_table(files[i]);
  for (size_t i = 0; i < BROLLY_COUNT_OF(links); ++i)
    assert_int_equal(symlink(links[i][0], links[i][1]), 0);

  for (size_t i = 0; i < BROLLY_COUNT_OF(cases); ++i) {
    brolly_model_t* model;
    brolly_status_t status =
        compile_lookup("snapshot/model.onnx", cases[i].location, cases[i].offset, &model);
    if (cases[i].error) {
      expect_error(status, cases[i].error);
      continue;
    }
    expect_ok(status);
    expect_lookup(model, 5);
    brolly_model_destroy(model);
  }

  for (size_t i = 0; i < BROLLY_COUNT_OF(links); ++i) assert_int_equal(unlink(links[i][1]), 0);
  for (size_t i = 0; i < BROLLY_COUNT_OF(files); ++i) assert_int_equal(unlink(files[i]), 0);
  for (size_t i = 0; i < BROLLY_COUNT_OF(folders); ++i) assert_int_equal(rmdir(folders[i]), 0);
  assert_int_equal(chdir(".."), 0);
  assert_int_equal(rmdir(root), 0);
}

static void detached_runs_keep_their_inputs_and_order(void** state) {
  (void)state;
  brolly_model_t* model;
  expect_ok(compile_lookup(NULL, NULL, 0, &model));
  for (int64_t index = 0; index < 4 * ROWS; ++index) {
    brolly_run_t* run;
    expect_ok(submit(model, index % ROWS, &run));
    brolly_run_detach(run);
  }
  expect_output(ROWS - 1);
  brolly_model_destroy(model);
}

static void the_next_run_reports_a_detached_fault(void** state) {
  (void)state;
  brolly_model_t* model;
  brolly_run_t* run;
  expect_ok(compile_lookup(NULL, NULL, 0, &model));
  expect_ok(submit(model, ROWS, &run));
  brolly_run_detach(run);
  expect_ok(brolly_queue_wait_idle(queue, BROLLY_FOREVER));
  expect_error(submit(model, 1, &run), "index 8 is out of range");
  expect_lookup(model, 2);
  brolly_model_destroy(model);
}

static void bad_shapes_are_refused_or_harmless(void** state) {
  (void)state;
  run_with_bad_shapes(queue);
}

int main(int argc, char** argv) {
  brolly_device_desc_t desc = {.size = sizeof(desc)};
  while (desc.backend < BROLLY_BACKEND_HIP && argc > 1 &&
         strcmp(argv[1], brolly_backend_name(desc.backend)) != 0) {
    ++desc.backend;
  }
  expect_ok(brolly_device_open(&desc, &device));
  expect_ok(brolly_queue_create(device, NULL, &queue));
  expect_ok(brolly_direct_allocate(device, BROLLY_MEMORY_DEVICE, OUTPUT_BYTES, &output));
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(weights_stay_beside_the_model),
      cmocka_unit_test(detached_runs_keep_their_inputs_and_order),
      cmocka_unit_test(the_next_run_reports_a_detached_fault),
      cmocka_unit_test(bad_shapes_are_refused_or_harmless),
  };
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  brolly_queue_release(queue);
  brolly_direct_free(device, BROLLY_MEMORY_DEVICE, output);
  brolly_device_release(device);
  return failures;
}
