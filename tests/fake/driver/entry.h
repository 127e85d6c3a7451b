// How entry points are defined. tests/vendor checks the product's declarations, whose structs and
// constants the fakes share, against the vendors' headers.
#ifndef BROLLY_TESTS_FAKE_DRIVER_ENTRY_H_
#define BROLLY_TESTS_FAKE_DRIVER_ENTRY_H_

#include "src/drivers/gpu_api.h"
#include "tests/fake/driver/state.h"

#if FAKE_HIP
#define NAMED(cuda_name, hip_name) hip_name
#else
#define NAMED(cuda_name, hip_name) cuda_name
#endif

// Defines an exported function, which returns `expression` unless begin_call decides otherwise.
#define ENTRY(name, parameters, traits, expression)                \
  EXPORT result_t name parameters {                                \
    call_t call = begin_call(__func__, traits);                    \
    return end_call(call, call.proceeds ? (expression) : SUCCESS); \
  }

#define SHARED_ENTRY(cuda_name, hip_name, parameters, traits, expression) \
  ENTRY(NAMED(cuda_name, hip_name), parameters, traits, expression)

#endif  // BROLLY_TESTS_FAKE_DRIVER_ENTRY_H_
