plugin_sources += files('bootstrap.c', 'channel.c', 'connect.c', 'exchange.c', 'interface.c', 'keepalive.c', 'lifeline.c',
  'listener.c', 'mesh.c', 'news.c', 'relay.c', 'ring.c', 'round.c', 'tree.c', 'wire.c')
