plugin_sources += files('gin.c', 'hosted.c', 'instance.c', 'mode.c', 'objects.c', 'properties.c', 'rma.c',
  'tool.c')
