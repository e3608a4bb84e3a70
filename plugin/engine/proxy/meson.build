plugin_sources += files('check.c', 'checksum.c', 'client.c', 'debug.c', 'decoder.c', 'descriptors.c', 'flow.c',
  'inbound.c', 'link.c', 'outbound.c', 'producer.c', 'progress.c', 'proxy.c', 'queue_pairs.c',
  'snapshot.c', 'bypass.c', 'threads.c', 'watch.c')
