// cmocka, after the headers that it needs.
#ifndef BROLLY_TESTS_EP_CHECK_H_
#define BROLLY_TESTS_EP_CHECK_H_

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#endif  // BROLLY_TESTS_EP_CHECK_H_
