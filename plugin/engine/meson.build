plugin_sources += files('team.c')
