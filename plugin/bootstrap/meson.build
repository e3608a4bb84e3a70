plugin_sources += files('bootstrap.c', 'channel.c', 'exchange.c', 'interface.c', 'lifeline.c', 'listener.c', 'mesh.c',
  'round.c', 'shortage.c', 'tree.c', 'wire.c')
