plugin_sources += files('shm.c')
subdir('fabric')
