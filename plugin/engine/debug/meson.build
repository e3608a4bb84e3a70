plugin_sources += files('trace.c', 'trace_file.c')
