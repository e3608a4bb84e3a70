plugin_sources += files('contexts.c', 'format.c', 'report.c', 'waits.c')
