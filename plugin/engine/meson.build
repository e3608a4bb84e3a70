plugin_sources += files('team.c')
subdir('anvil')
subdir('proxy')
