# Under the real libraries' names.
fake_cuda = shared_library('cuda', 'blocking.c', 'context.c', 'machine.c', 'memory.c', 'module.c', 'pump.c', 'stream.c',
  soversion: 1, c_args: [cuda_headers, '-U_FORTIFY_SOURCE'], gnu_symbol_visibility: 'hidden',
  link_with: cpu_archive, link_args: '-Wl,--exclude-libs,ALL', dependencies: internals_dep)
fake_nvml = shared_library('nvidia-ml', 'nvml.c', soversion: 1, c_args: cuda_headers, link_with: fake_cuda,
  include_directories: includes)
