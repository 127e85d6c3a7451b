// The CPU's scatter, into a copy of the table.
#include "kernels/arch/dialect_cpu.h"

#include "kernels/reduce/scatter.h"

// Sums and products of floats take three passes, so that each result is rounded once.
typedef enum pass_t { EXACT, WIDEN, COMBINE, ROUND } pass_t;

DEVICE void update_element(const brolly_cpu_scatter_t* a, pass_t pass, int64_t from, int64_t to) {
  const brolly_scatter_t* scatter = &a->scatter;
  brolly_operand_t updates = scatter->updates;
  if (pass == WIDEN) {
    a->totals[to] = load_float(scatter->y, updates.type, to);
  } else if (pass == COMBINE) {
    a->totals[to] =
        combine_reals(scatter, a->totals[to], load_float(updates.data, updates.type, from));
  } else if (pass == ROUND) {
    store_float(scatter->y, updates.type, to, (float)a->totals[to]);
  } else if (scatter->reduces) {
    uint64_t bits = combine_bits(scatter, brolly_load_bits(scatter->y, updates.bytes, to),
                                 brolly_load_bits(updates.data, updates.bytes, from));
    brolly_store_bits(scatter->y, updates.bytes, to, bits);
  } else {
    move_unit(scatter->y, to, updates.data, from, updates.bytes);
  }
}

DEVICE void update_columns(const brolly_cpu_scatter_t* a, int64_t item, pass_t pass) {
  int64_t run = a->scatter.run.value;
  int64_t bundles = brolly_ceil_div(a->stride, a->lanes);
  int64_t column = item % bundles * a->lanes;
  int64_t lanes = brolly_min(a->lanes, a->stride - column);
  int64_t at = item / bundles * a->count * a->stride + column;
  for (int64_t done = 0; done < a->count; ++done, at += a->stride) {
    int64_t distance = 0;
    for (int64_t from = at; from < at + lanes; ++from) {
      // The lanes are all of one slice, or else each is a slice.
      if (from == at || run == 1) {
        int64_t update = brolly_quotient(from, a->scatter.run);
        distance = (find_target(&a->targets, update) - update) * run;
      }
      update_element(a, pass, from, from + distance);
    }
  }
}

static void scatter_item(const brolly_cpu_scatter_t* a, int64_t item) {
  if (scatters_reals(&a->scatter)) {
    update_columns(a, item, WIDEN);
    update_columns(a, item, COMBINE);
    update_columns(a, item, ROUND);
  } else {
    update_columns(a, item, EXACT);
  }
}

ITEM_KERNEL(cpu_scatter, brolly_cpu_scatter_t, scatter_item(a, item))
