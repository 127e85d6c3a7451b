// What Python cannot reach of the plugin. With no fake driver named, it runs on a real GPU.
#include <stdlib.h>
#include <string.h>

#include "tests/ep/host.h"

int main(int argc, char** argv) {
  if (argc != 5) {
    print_error(
        "usage: ep_test cpu|cuda|hip /PATH/libbrolly.so /PATH/libonnxruntime.so "
        "/PATH/libstand_in.so\n");
    return EXIT_FAILURE;
  }
  host_start(argv[1], argv[2], argv[3]);
  host.stand_in_path = argv[4];
  int failures = run_factory_tests() + run_memory_tests();
  if (strcmp(host.backend, "cpu") != 0) failures += run_stream_tests();
  ort->ReleaseEnv(host.env);
  return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
