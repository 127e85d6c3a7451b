#ifndef BROLLY_TESTS_ENGINE_BAD_SHAPES_H_
#define BROLLY_TESTS_ENGINE_BAD_SHAPES_H_

#include "brolly/queue.h"

// Runs each operator on inputs whose shapes and integers are slightly wrong. Every tensor has
// memory of its exact size, so that the sanitizer or the fake GPU sees any access outside it.
void run_with_bad_shapes(brolly_queue_t* queue);

#endif  // BROLLY_TESTS_ENGINE_BAD_SHAPES_H_
