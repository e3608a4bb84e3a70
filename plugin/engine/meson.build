plugin_sources += files('comm_state.c', 'refusal.c', 'windows.c')
subdir('anvil')
subdir('proxy')
