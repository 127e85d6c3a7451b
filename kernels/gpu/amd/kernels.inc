// See kernels/list.inc.
