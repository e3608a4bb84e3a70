command_sources += files('bench.c', 'measure.c', 'results.c')
command_kernels += files('bench_kernels.c')
