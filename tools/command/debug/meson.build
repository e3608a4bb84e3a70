command_main_sources += files('decode.c', 'process.c', 'status.c')
