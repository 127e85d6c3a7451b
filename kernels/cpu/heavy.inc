// Products and attention. See kernels/list.inc.
