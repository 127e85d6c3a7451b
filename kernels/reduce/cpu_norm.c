// The CPU's softmax and norms.
#include "kernels/reduce/cpu_lines.h"

#include "kernels/gemm/activation_lanes.h"
#include "kernels/reduce/rescale_args.h"

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
// The largest element of each line, NaN aside.
static void find_largest(const brolly_softmax_t* a, const bundle_t* bundle, float* largest) {
  FOR_LANES(i, bundle->lanes) largest[i] = -__builtin_inff();
  FOR_RUNS(run, bundle) {
    float values[LANES];
    load_run(values, run, a->x);
    FOR_LANES(i, run.count) largest[i] = values[i] > largest[i] ? values[i] : largest[i];
  }
  if (!bundle->is_row) return;
  float best = largest[0];
  FOR_LANES(i, bundle->lanes) best = largest[i] > best ? largest[i] : best;
  largest[0] = best;
}

static void softmax_bundle(const brolly_softmax_t* a, const bundle_t* bundle) {
  float values[LANES];
  float largest[LANES];
  double totals[LANES];
  find_largest(a, bundle, largest);
  FOR_LANES(i, bundle->lines) totals[i] = 0;
  FOR_RUNS(run, bundle) {
    load_run(values, run, a->x);
    FOR_RUN_LANES(bundle, run, values[i] = fast_exp(values[i] - largest[line]));
    add_run(totals, values, bundle, run);
  }
  // The exponentials of a short row are still at hand.
  bool is_one_run = bundle->is_row && bundle->end <= LANES;
  float scales[LANES];
  FOR_LANES(i, bundle->lines) {
    scales[i] = a->is_log ? logarithm((float)totals[i]) : 1.0f / (float)totals[i];
  }
  FOR_RUNS(run, bundle) {
    if (a->is_log || !is_one_run) load_run(values, run, a->x);
    if (a->is_log) {
      FOR_RUN_LANES(bundle, run, values[i] = values[i] - largest[line] - scales[line]);
    } else if (is_one_run) {
      FOR_LANES(i, run.count) values[i] *= scales[0];
    } else {
      FOR_RUN_LANES(bundle, run, values[i] = fast_exp(values[i] - largest[line]) * scales[line]);
    }
    store_run(values, run, a->y);
  }
}

CPU_KERNEL(cpu_softmax) {
  const brolly_softmax_t* a = arguments;
  FOR_BUNDLES(bundle, &a->division, block) softmax_bundle(a, &bundle);
}

// For each line. The mean is centre + rest, and `sums` is what norm_factor takes.
typedef struct moments_t {
  float centres[LANES];
  float rests[LANES];
  double sums[LANES];
} moments_t;

// What the norm sees of a run.
static void load_input(const brolly_norm_t* a, const bundle_t* bundle, run_t run,
                       float inner_factor, float* values) {
  load_run(values, run, a->x);
  if (!a->skip.data) return;
  float skips[LANES];
  load_run(skips, run, a->skip);
  FOR_LANES(i, run.count) values[i] *= inner_factor;
  apply_vector(values, bundle, run, a->inner_weight, true);
  FOR_LANES(i, run.count) values[i] += skips[i];
  apply_vector(values, bundle, run, a->skip_bias, false);
}

static void measure(const brolly_norm_t* a, const bundle_t* bundle, float inner_factor,
                    moments_t* out) {
  float values[LANES];
  bool is_centred = a->kind == BROLLY_NORM_KIND_CENTRED;
  FOR_LANES(i, bundle->lines) out->sums[i] = 0;
  if (is_centred) {
    FOR_RUNS(run, bundle) {
      load_input(a, bundle, run, inner_factor, values);
      add_run(out->sums, values, bundle, run);
    }
  }
  FOR_LANES(i, bundle->lines) {
    double mean = out->sums[i] / (double)bundle->end;
    out->centres[i] = (float)mean;
    out->rests[i] = (float)(mean - out->centres[i]);
    out->sums[i] = 0;
  }
  FOR_RUNS(run, bundle) {
    load_input(a, bundle, run, inner_factor, values);
    if (is_centred)
      FOR_RUN_LANES(bundle, run, values[i] = values[i] - out->centres[line] - out->rests[line]);
    if (bundle->is_row && a->kind != BROLLY_NORM_KIND_L1) {
      out->sums[0] += sum_of_squares(values, run.count);
      continue;
    }
    if (a->kind == BROLLY_NORM_KIND_L1) {
      FOR_LANES(i, run.count) values[i] = __builtin_fabsf(values[i]);
    } else {
      FOR_LANES(i, run.count) values[i] *= values[i];
    }
    add_run(out->sums, values, bundle, run);
  }
}

static void normalise_bundle(const brolly_norm_t* a, const bundle_t* bundle) {
  moments_t moments;
  float inverse = 1.0f / (float)bundle->end;
  float inner_factor = 1;
  if (a->inner_weight.data) {
    measure(&(brolly_norm_t){.x = a->x}, bundle, 1, &moments);
    inner_factor =
        norm_factor(BROLLY_NORM_KIND_RMS, (float)moments.sums[0], inverse, a->inner_epsilon);
  }
  measure(a, bundle, inner_factor, &moments);
  float factors[LANES];
  FOR_LANES(i, bundle->lines) {
    factors[i] = norm_factor(a->kind, (float)moments.sums[i], inverse, a->epsilon);
    if (a->means) a->means[bundle->line + i] = moments.centres[i];
    if (a->factors) a->factors[bundle->line + i] = factors[i];
  }
  FOR_RUNS(run, bundle) {
    float values[LANES];
    load_input(a, bundle, run, inner_factor, values);
    if (a->sum.data) store_run(values, run, a->sum);
    FOR_RUN_LANES(
        bundle, run,
        values[i] = (values[i] - moments.centres[line] - moments.rests[line]) * factors[line]);
    apply_vector(values, bundle, run, a->weight, true);
    apply_vector(values, bundle, run, a->bias, false);
    store_run(values, run, a->y);
  }
}

CPU_KERNEL(cpu_norm) {
  const brolly_norm_t* a = arguments;
  FOR_BUNDLES(bundle, &a->division, block) normalise_bundle(a, &bundle);
}

CPU_KERNEL(cpu_moments) {
  const brolly_moments_t* a = arguments;
  brolly_norm_t norm = {.x = a->x, .kind = a->kind};
  FOR_BUNDLES(bundle, &a->division, block) {
    moments_t moments;
    measure(&norm, &bundle, 1, &moments);
    FOR_LANES(i, bundle.lines) {
      store_moments(a, bundle.line + i, moments.centres[i], moments.rests[i],
                    (float)moments.sums[i]);
    }
  }
}

CPU_KERNEL(cpu_group_moments) {
  const brolly_group_moments_t* a = arguments;
  FOR_BUNDLES(bundle, &a->division, block) {
    const float* centres = a->moments.centres + bundle.origin;
    const float* rests = a->moments.addends + bundle.origin;
    const float* variances = a->moments.factors + bundle.origin;
    double mean = 0;
    for (int64_t i = 0; i < bundle.end; ++i) mean += (double)centres[i] + rests[i];
    mean /= (double)bundle.end;
    double sum = 0;
    for (int64_t i = 0; i < bundle.end; ++i) {
      double gap = centres[i] - mean + rests[i];
      sum += variances[i] + gap * gap;
    }
    float factor =
        norm_factor(BROLLY_NORM_KIND_CENTRED, (float)sum, 1.0f / (float)bundle.end, a->epsilon);
    for (int64_t i = 0; i < bundle.end; ++i) {
      store_channel_map(a, bundle.line, i, (float)mean, (float)(mean - (float)mean), factor);
    }
  }
}

static void rescale_bundle(const brolly_rescale_t* a, const bundle_t* bundle) {
  float centres[LANES];
  float factors[LANES];
  float addends[LANES];
  int64_t map = bundle->line % a->period.value;
  FOR_LANES(i, bundle->lines) {
    centres[i] = a->maps.centres ? a->maps.centres[map + i] : 0;
    factors[i] = a->maps.factors[map + i];
    addends[i] = a->maps.addends[map + i];
  }
  FOR_RUNS(run, bundle) {
    float values[LANES];
    load_run(values, run, a->x);
    FOR_RUN_LANES(bundle, run,
                  values[i] = (values[i] - centres[line]) * factors[line] + addends[line]);
    activate_lanes(a->activation, values, run.count);
    store_run(values, run, a->y);
  }
}
// NOLINTEND(clang-analyzer-core.*)

// Only channel norms come here, which have no weights by position and no exponential.
CPU_KERNEL(cpu_rescale) {
  const brolly_rescale_t* a = arguments;
  FOR_BUNDLES(bundle, &a->division, block) rescale_bundle(a, &bundle);
}
