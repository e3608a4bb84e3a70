plugin_sources += files('gin.c', 'instance.c', 'mode.c', 'objects.c')
