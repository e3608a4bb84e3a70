plugin_sources += files('departures.c', 'format.c', 'hang.c', 'hang_contexts.c', 'hang_queues.c', 'hang_waits.c',
  'monitor.c', 'report.c', 'status.c', 'trace.c', 'trace_file.c')
