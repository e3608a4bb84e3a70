interpreter = static_library('amdgcn-interpreter', '../interpreter/access.c', '../interpreter/code.c',
  '../interpreter/dispatch.c', '../interpreter/memory.c', '../interpreter/scalar.c', '../interpreter/vector.c',
  include_directories: includes, gnu_symbol_visibility: 'hidden', override_options: ['optimization=2'], pic: true)

# Under the real library's name, so that the platform takes it for the application's HIP.
fake_amd = shared_library('amdhip64', 'address_space.c', 'drm.c', 'files.c', 'hip_device.c', 'hip_memory.c',
  'hip_module.c', 'hip_stream.c', 'hip_stream_ops.c', 'hsa.c', 'kfd.c', 'machine.c', 'sdma.c', 'sdma_packet.c',
  soversion: 7, c_args: '-U_FORTIFY_SOURCE', gnu_symbol_visibility: 'hidden', include_directories: '../shim',
  link_with: interpreter, link_args: '-Wl,--exclude-libs,ALL',
  dependencies: [internals_dep, libdrm_headers, cc.find_library('m')])
