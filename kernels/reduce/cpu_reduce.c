// The CPU's reductions and scans.
#include "kernels/reduce/cpu_lines.h"

// The bundle, moved to one of the places along the outer reduced axes.
DEVICE bundle_t repeat_of(const brolly_cpu_reduce_t* a, bundle_t bundle, int64_t repeat) {
  bundle.origin = bundle.line - bundle.outer * bundle.stride +
                  strided_offset(&a->kept, a->kept_strides, bundle.outer) +
                  strided_offset(&a->reduced, a->reduced_strides, repeat);
  return bundle;
}

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
// Of sums, products or maxima. The maximum is NaN if either is.
DEVICE double combine(brolly_reduction_t reduction, double a, double b) {
  if (reduction == BROLLY_REDUCTION_MAX) return b > a || __builtin_isnan(b) ? b : a;
  return reduction == BROLLY_REDUCTION_PRODUCT ? a * b : a + b;
}

// Gives each lane the total of its whole line.
DEVICE void total_lines(double* totals, const bundle_t* bundle, brolly_reduction_t reduction) {
  if (!bundle->is_row) return;
  for (int count = bundle->lanes; count > 1; count = (count + 1) / 2) {
    const double* upper = totals + (count + 1) / 2;
    FOR_LANES(i, count / 2) totals[i] = combine(reduction, totals[i], upper[i]);
  }
  double total = totals[0];
  FOR_LANES(i, bundle->lanes) totals[i] = total;
}

// Turns elements into the terms of a sum or maximum.
DEVICE void make_terms(brolly_reduction_t reduction, float* values, int count,
                       const float* shifts) {
  if (reduction == BROLLY_REDUCTION_MIN) {
    FOR_LANES(i, count) values[i] = -values[i];
  } else if (reduction == BROLLY_REDUCTION_SUM_OF_MAGNITUDES) {
    FOR_LANES(i, count) values[i] = __builtin_fabsf(values[i]);
  } else if (reduction == BROLLY_REDUCTION_SUM_OF_SQUARES) {
    FOR_LANES(i, count) values[i] *= values[i];
  } else if (reduction == BROLLY_REDUCTION_LOG_SUM_EXP) {
    FOR_LANES(i, count) values[i] = fast_exp(values[i] - shifts[i]);
  }
}

static void total_floats(const brolly_cpu_reduce_t* a, const bundle_t* first,
                         brolly_reduction_t reduction, const float* shifts, double* totals) {
  bool is_extreme = reduction == BROLLY_REDUCTION_MAX || reduction == BROLLY_REDUCTION_MIN;
  bool is_product = reduction == BROLLY_REDUCTION_PRODUCT;
  FOR_LANES(i, first->lanes) totals[i] = is_extreme ? -__builtin_inf() : is_product;
  for (int64_t repeat = 0; repeat < a->repeats; ++repeat) {
    bundle_t bundle = repeat_of(a, *first, repeat);
    FOR_RUNS(run, &bundle) {
      float values[LANES];
      load_run(values, run, a->reduce.x);
      make_terms(reduction, values, run.count, shifts);
      if (is_extreme) {
        FOR_LANES(i, run.count) totals[i] = combine(BROLLY_REDUCTION_MAX, totals[i], values[i]);
      } else if (is_product) {
        FOR_LANES(i, run.count) totals[i] *= values[i];
      } else {
        FOR_LANES(i, run.count) totals[i] += values[i];
      }
    }
  }
  total_lines(totals, first, is_extreme ? BROLLY_REDUCTION_MAX : reduction);
}

static void reduce_floats(const brolly_cpu_reduce_t* a, const bundle_t* bundle) {
  brolly_reduction_t reduction = a->reduce.reduction;
  double totals[LANES];
  float shifts[LANES];
  if (reduction == BROLLY_REDUCTION_LOG_SUM_EXP) {
    total_floats(a, bundle, BROLLY_REDUCTION_MAX, shifts, totals);
    FOR_LANES(i, bundle->lanes) shifts[i] = (float)totals[i];
  }
  total_floats(a, bundle, reduction, shifts, totals);
  FOR_LANES(i, bundle->lines) {
    float total = (float)(reduction == BROLLY_REDUCTION_MIN ? -totals[i] : totals[i]);
    if (reduction == BROLLY_REDUCTION_LOG_SUM_EXP) {
      total = __builtin_isfinite(shifts[i]) ? shifts[i] + logarithm(total) : shifts[i];
    }
    store_float_result(&a->reduce, bundle->line + i, total);
  }
}

static void reduce_doubles(const brolly_cpu_reduce_t* a, const bundle_t* first) {
  brolly_reduction_t reduction = a->reduce.reduction;
  double sign = reduction == BROLLY_REDUCTION_MIN ? -1.0 : 1.0;
  if (reduction == BROLLY_REDUCTION_MIN) reduction = BROLLY_REDUCTION_MAX;
  double neutral =
      reduction == BROLLY_REDUCTION_MAX ? -__builtin_inf() : reduction == BROLLY_REDUCTION_PRODUCT;
  double totals[LANES];
  FOR_LANES(i, first->lanes) totals[i] = neutral;
  for (int64_t repeat = 0; repeat < a->repeats; ++repeat) {
    bundle_t bundle = repeat_of(a, *first, repeat);
    FOR_RUNS(run, &bundle) FOR_LANES(i, run.count) {
      totals[i] =
          combine(reduction, totals[i], sign * ((const double*)a->reduce.x.data)[run.at + i]);
    }
  }
  total_lines(totals, first, reduction);
  FOR_LANES(i, first->lines) store_double_result(&a->reduce, first->line + i, totals[i]);
}

static void reduce_integers(const brolly_cpu_reduce_t* a, const bundle_t* first) {
  const brolly_reduce_t* reduce = &a->reduce;
  uint64_t totals[LANES];
  FOR_LANES(i, first->lines) totals[i] = reduce->reduction == BROLLY_REDUCTION_PRODUCT;
  for (int64_t repeat = 0; repeat < a->repeats; ++repeat) {
    bundle_t bundle = repeat_of(a, *first, repeat);
    FOR_RUNS(run, &bundle) FOR_LANES(i, run.count) {
      uint64_t* total = &totals[bundle.is_row ? 0 : i];
      uint64_t bits = brolly_load_bits(reduce->x.data, reduce->x.bytes, run.at + i);
      uint64_t key = brolly_integer_key(reduce->order, bits);
      if (reduce->reduction == BROLLY_REDUCTION_SUM) {
        *total += key - reduce->order.sign;
      } else if (reduce->reduction == BROLLY_REDUCTION_PRODUCT) {
        *total *= bits;
      } else if (key > *total) {
        *total = key;
      }
    }
  }
  FOR_LANES(i, first->lines) store_integer_result(reduce, first->line + i, totals[i]);
}

static void find_indices(const brolly_reduce_t* a, const bundle_t* bundle) {
  int64_t* indices = (int64_t*)a->y.data + bundle->line;
  uint64_t bests[LANES];
  FOR_LANES(i, bundle->lines) bests[i] = indices[i] = 0;
  FOR_RUNS(run, bundle) FOR_LANES(i, run.count) {
    int line = bundle->is_row ? 0 : i;
    uint64_t key =
        brolly_extreme_key(a->order, brolly_load_bits(a->x.data, a->x.bytes, run.at + i));
    if (key < bests[line] || (key == bests[line] && a->result == BROLLY_REDUCE_FIRST_INDEX))
      continue;
    bests[line] = key;
    indices[line] = run.position + i - line;
  }
}
// NOLINTEND(clang-analyzer-core.*)

CPU_KERNEL(cpu_reduce) {
  const brolly_cpu_reduce_t* a = arguments;
  FOR_BUNDLES(bundle, &a->reduce.division, block) {
    if (a->reduce.result >= BROLLY_REDUCE_FIRST_INDEX) {
      find_indices(&a->reduce, &bundle);
    } else if (brolly_type_is_float(a->reduce.x.type)) {
      reduce_floats(a, &bundle);
    } else if (a->reduce.x.type == BROLLY_TYPE_F64) {
      reduce_doubles(a, &bundle);
    } else {
      reduce_integers(a, &bundle);
    }
  }
}

static void scan_bundle(const brolly_scan_t* a, const bundle_t* bundle) {
  double reals[LANES];
  uint64_t integers[LANES];
  FOR_LANES(i, bundle->lines) reals[i] = a->multiplies, integers[i] = (uint64_t)a->multiplies;
  brolly_reduction_t reduction = a->multiplies ? BROLLY_REDUCTION_PRODUCT : BROLLY_REDUCTION_SUM;
  int64_t stride = a->division.stride;
  int64_t at = bundle->origin - (stride < 0 ? (bundle->end - 1) * stride : 0);
  for (int64_t done = 0; done < bundle->end; ++done, at += stride) {
    if (brolly_type_is_float(a->x.type)) {
      FOR_LANES(i, bundle->lines) {
        double before = reals[i];
        reals[i] = combine(reduction, before, load_float(a->x.data, a->x.type, at + i));
        store_float(a->y.data, a->y.type, at + i, (float)(a->is_exclusive ? before : reals[i]));
      }
    } else if (a->x.type == BROLLY_TYPE_F64) {
      FOR_LANES(i, bundle->lines) {
        double before = reals[i];
        reals[i] = combine(reduction, before, ((const double*)a->x.data)[at + i]);
        ((double*)a->y.data)[at + i] = a->is_exclusive ? before : reals[i];
      }
    } else {
      FOR_LANES(i, bundle->lines) {
        uint64_t before = integers[i];
        uint64_t bits = brolly_load_bits(a->x.data, a->x.bytes, at + i);
        integers[i] = a->multiplies ? before * bits : before + bits;
        brolly_store_bits(a->y.data, a->y.bytes, at + i, a->is_exclusive ? before : integers[i]);
      }
    }
  }
}

CPU_KERNEL(cpu_scan) {
  const brolly_scan_t* a = arguments;
  FOR_BUNDLES(bundle, &a->division, block) scan_bundle(a, &bundle);
}
