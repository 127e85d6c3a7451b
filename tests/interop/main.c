// A renderer's memory and fences through ONNX Runtime's importer, on the CPU or a fake GPU.
#include <stdlib.h>

#include "tests/interop/scene.h"

int main(int argc, char** argv) {
  if (argc != 4) {
    print_error("usage: interop_test cpu|cuda|hip /PATH/libbrolly.so /PATH/libonnxruntime.so\n");
    return EXIT_FAILURE;
  }
  host_start(argv[1], argv[2], argv[3]);
  int failures = run_import_tests();
  if (host.fake) failures += run_fence_tests();
  ort->ReleaseEnv(host.env);
  return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
