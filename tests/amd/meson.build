skip = find_program('skip')
libdrm = dependency('libdrm_amdgpu', required: false)
libdrm_headers = libdrm.partial_dependency(compile_args: true).as_system()
amd_test = {'env': test_env, 'depends': test_depends, 'suite': 'amd', 'timeout': 600}

# Against AMD's own headers and libraries.
hip_headers = ['-D__HIP_PLATFORM_AMD__', '-isystem', '/opt/rocm/include']
has_hip = cc.has_header('hip/hip_runtime_api.h', args: hip_headers) and cc.has_header('hsa/hsa.h', args: hip_headers)
if has_hip and libdrm.found()
  test('amd-headers', executable('test-amd-headers', 'test_headers.c', c_args: hip_headers, include_directories: 'shim',
    dependencies: [test_support_dep, libdrm_headers]), kwargs: amd_test)
else
  test('amd-headers', skip, args: 'it needs libamdhip64-dev, libhsa-runtime-dev and libdrm-dev', suite: 'amd')
endif
test('amd-runtime', executable('test-amd-runtime', 'test_runtime.c', dependencies: test_support_dep), kwargs: amd_test)

# Over the fake driver.
if libdrm.found() and 'gfx950' in kernel_compilers
  subdir('fake')
  foreach name : ['jobs', 'queues', 'sharing']
    test('amd-' + name, executable('test-amd-' + name, 'test_' + name + '.c', link_with: fake_amd,
      dependencies: [internals_dep, test_support_dep, cpu_archive_dep]), kwargs: amd_test)
  endforeach
else
  test('amd-fake-driver', skip, args: 'it needs libdrm-dev, clang-22 and lld-22', suite: 'amd')
endif
