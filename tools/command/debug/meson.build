command_main_sources += files('status.c', 'decode.c')
