plugin_sources += files('sample.c', 'trace.c', 'trace_file.c')
