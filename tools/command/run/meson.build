command_main_sources += files('run.c')
