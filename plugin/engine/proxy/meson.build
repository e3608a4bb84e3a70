plugin_sources += files('check.c', 'client.c', 'descriptors.c', 'flow.c', 'inbound.c', 'inspection.c', 'link.c',
  'look.c', 'mover.c', 'outbound.c', 'progress.c', 'proxy.c', 'report.c', 'staging.c', 'watch.c')
