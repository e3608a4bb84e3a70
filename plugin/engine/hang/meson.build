plugin_sources += files('contexts.c', 'report.c', 'waits.c', 'words.c')
