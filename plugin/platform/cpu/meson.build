plugin_sources += files('cpu.c', 'engine.c', 'kernels.c', 'memory.c', 'stream.c') + cpu_launch_source
