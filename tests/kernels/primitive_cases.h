// Cases that run a whole primitive against a reference in double precision.
#ifndef BROLLY_TESTS_KERNELS_PRIMITIVE_CASES_H_
#define BROLLY_TESTS_KERNELS_PRIMITIVE_CASES_H_

#include "tests/kernels/steering.h"

typedef struct primitive_case_t {
  const char* name;
  steering_t steering;
  void (*check)(trial_t* trial, const void* parameters);
  const void* parameters;
} primitive_case_t;

typedef void (*primitive_visitor_t)(const primitive_case_t* test, void* context);

void matmul_visit_cases(bool large, primitive_visitor_t visit, void* context);
void integer_visit_cases(bool large, primitive_visitor_t visit, void* context);
void experts_visit_cases(bool large, primitive_visitor_t visit, void* context);
void conv_visit_cases(bool large, primitive_visitor_t visit, void* context);

#endif  // BROLLY_TESTS_KERNELS_PRIMITIVE_CASES_H_
