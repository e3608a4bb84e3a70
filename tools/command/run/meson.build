command_main_sources += files('linked.c', 'run.c')
