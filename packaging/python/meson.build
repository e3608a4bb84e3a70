python.install_sources('gin_anvil/__init__.py', 'gin_anvil/__main__.py', 'gin_anvil/_nccl.py', 'gin_anvil/py.typed',
  subdir: 'gin_anvil')
