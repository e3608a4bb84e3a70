plugin_sources += files('comm_state.c', 'refusal.c', 'trace_buffer.c', 'windows.c')
subdir('anvil')
subdir('proxy')
