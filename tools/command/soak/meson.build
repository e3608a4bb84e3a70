command_main_sources += files('soak.c')
