// Elementwise chains. Without integers the interpreter needs half the registers.
#include "kernels/gpu/portable/dialect.h"

#include "kernels/simple/map.h"

KERNEL(map_floats_only, BROLLY_SIMPLE_THREADS, 4, const brolly_map_t a) {
  begin_kernel();
  FOR_ITEMS(item, a.work, 1) map_item(&a, item, true);
}

KERNEL(map_any, BROLLY_SIMPLE_THREADS, 1, const brolly_map_t a) {
  begin_kernel();
  FOR_ITEMS(item, a.work, 1) map_item(&a, item, false);
}
