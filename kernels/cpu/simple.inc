// The simple primitives. See kernels/list.inc.
