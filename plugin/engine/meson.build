plugin_sources += files('team.c')
subdir('debug')
subdir('anvil')
subdir('proxy')
