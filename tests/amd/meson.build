libdrm = dependency('libdrm_amdgpu', required: false)
libdrm_headers = libdrm.partial_dependency(compile_args: true).as_system()
amd_test = {'env': test_env, 'depends': test_depends, 'suite': 'amd', 'timeout': 600}

# Against AMD's own headers and libraries.
rocm = run_command('sh', '-c', 'echo "${ROCM_PATH:-/opt/rocm}"', check: true).stdout().strip()
hip_headers = ['-D__HIP_PLATFORM_AMD__', '-isystem', rocm / 'include']
has_hip = cc.has_header('hip/hip_runtime_api.h', args: hip_headers) and cc.has_header('hsa/hsa.h', args: hip_headers)
if has_hip and libdrm.found()
  test('amd-headers', executable('test-amd-headers', 'test_headers.c', c_args: hip_headers, include_directories: 'shim',
    dependencies: [test_support_dep, libdrm_headers]), kwargs: amd_test)
else
  test('amd-headers', skip, args: 'it needs libamdhip64-dev, libhsa-runtime-dev and libdrm-dev', suite: 'amd')
endif

# A sanitizer has nothing to find in GPU code or in AMD's libraries, and must be loaded before a preloaded driver.
plain = get_option('b_sanitize') == 'none'
if plain
  test('amd-runtime', executable('test-amd-runtime', 'test_runtime.c', dependencies: test_support_dep), kwargs: amd_test)
  hip_stub = shared_module('hip-stub', 'hip_stub.c', link_args: '-Wl,-soname,libamdhip64.so.8')
  hip_root = custom_target(input: hip_stub, output: 'hip-root',
    command: ['install', '-D', '@INPUT@', '@OUTPUT@/opt/rocm/core-10.0/lib/libamdhip64.so'])
  test('amd-loading', executable('test-amd-loading', 'test_loading.c', dependencies: [internals_dep, test_support_dep],
    c_args: ['-DHIP_STUB="@0@"'.format(hip_stub.full_path()), '-DHIP_ROOT="@0@"'.format(hip_root.full_path())],
    link_args: '-Wl,--wrap=glob64,--wrap=dlopen'), kwargs: amd_test + {'depends': test_depends + [hip_root]})
endif
if plain and has_hip and clang.found() and find_program('clang-offload-bundler-22', required: false).found()
  foreach target : ['gfx90a', 'gfx942', 'gfx950']
    test('amd-code-' + target, find_program('check-code'), args: [amdgcn_bitcode, target], kwargs: amd_test)
  endforeach
  test('amd-example', find_program('check-example'), suite: 'amd', timeout: 600,
    args: [meson.project_build_root(), get_option('prefix'), get_option('libdir')],
    depends: installed_targets)
elif plain
  test('amd-code', skip, args: 'it needs clang-22, clang-tools-22, lld-22, llvm-22 and libamdhip64-dev', suite: 'amd')
endif

test('amd-sdma-packets', executable('test-amd-sdma-packets', 'test_sdma_packets.c', 'fake/sdma_packet.c',
  dependencies: test_support_dep), kwargs: amd_test)

if not libdrm.found() or 'gfx942' not in kernel_compilers
  test('amd-fake-driver', skip, args: 'it needs libdrm-dev, and built-in kernels for gfx942', suite: 'amd')
  subdir_done()
endif
subdir('fake')
foreach name : ['jobs', 'queues', 'sharing']
  test('amd-' + name, executable('test-amd-' + name, 'test_' + name + '.c', link_with: fake_amd,
    dependencies: [internals_dep, test_support_dep, cpu_archive_dep]), kwargs: amd_test)
endforeach

kernel_env = test_env
kernel_env.set('AMD_TEST_CODE', meson.current_build_dir() / 'kernels')
kernel_test = amd_test + {'env': kernel_env}
amd_commands = {}
foreach target : get_option('amd')
  if target in kernel_commands
    amd_commands += {target: [kernel_commands[target], device_language]}
    kernel_test += {'depends': kernel_test['depends'] + [custom_target(input: ['kernels.c', amdgcn_bitcode],
      output: 'kernels.' + target, depfile: 'kernels.' + target + '.d', build_by_default: true,
      command: [amd_commands[target], '-MD', '-MF', '@DEPFILE@', '-MT', '@OUTPUT@', '-Xclang', '-mlink-builtin-bitcode',
        '-Xclang', '@INPUT1@', '@INPUT0@', '-o', '@OUTPUT@'])]}
  endif
endforeach
kernel_tests = executable('test-amd-kernels', 'test_kernels.c', link_with: fake_amd,
  dependencies: [internals_dep, test_support_dep, cpu_archive_dep])
test('amd-kernels', kernel_tests, kwargs: kernel_test)
foreach target, command : plain ? amd_commands : {}
  test('amd-faults-' + target, find_program('check-faults'), args: [kernel_tests, target, command], kwargs: kernel_test)
endforeach

if get_option('rccl') == ''
  test('amd-rccl', skip, args: 'it needs the headers of RCCL: -Drccl=PREFIX', suite: 'amd')
else
  rccl_code = []
  foreach target : amd_commands.keys()
    foreach variant, header : {'rccl': [], 'rccl-rebuilt': ['-include', 'anvil/nccl_gin.h']}
      rccl_code += custom_target(input: 'rccl_kernels.hip', output: 'kernels-@0@.@1@'.format(variant, target),
        depfile: '@0@.@1@.d'.format(variant, target),
        command: [find_program('clang++-22'), '-x', 'hip', '--offload-arch=' + target, '--cuda-device-only', '-nogpulib',
          '--no-gpu-bundle-output', '-mcode-object-version=5', '-O2', '-Wall', '-Werror', '-D__HIP_PLATFORM_AMD__',
          '-DROCM_VERSION=71200', '-DANVIL_DEVICE_INLINE', '-isystem', get_option('rccl') / 'include',
          '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include', header,
          '-Wp,-dependency-file,@DEPFILE@,-MT,@OUTPUT@', '@INPUT@', '-o', '@OUTPUT@'])
    endforeach
  endforeach
  test('amd-rccl', executable('test-amd-rccl', 'test_rccl.c', link_with: fake_amd,
    dependencies: [internals_dep, test_support_dep, cpu_archive_dep]), kwargs: kernel_test + {'depends': test_depends + rccl_code})
endif

if plain and 'gfx90a' in kernel_compilers and 'gfx950' in kernel_compilers
  # The selftest's kernels are interpreted: all of it runs on each target, which the first three machines are.
  foreach machine : range(3)
    test('amd-selftest-@0@'.format(machine), find_program('on-machine'), kwargs: amd_test,
      args: [fake_amd, machine.to_string(), 'env', 'NCCL_GIN_ANVIL_SDMA_RING_SIZE=8k', tool, 'selftest', '--brief',
        '--ranks', '2', '--processes', '--deadline', '300'])
  endforeach
  reruns = {}
  foreach name, program : host_programs + property_tests
    reruns += {name: name == 'huge' ? [program, '*128_mib*'] : [program]}
  endforeach
  rerun_env = test_env
  rerun_env.set('ANVIL_TEST_SEEDS', '2')
  reruns += {'programs-by-copy-kernels': ['env', 'FAKE_AMD_FAIL=second-drm', property_tests['programs']]}
  turn = 0
  foreach name, command : reruns
    test('amd-rerun-' + name, find_program('on-machine'), args: [fake_amd, turn.to_string(), command],
      kwargs: amd_test + {'env': rerun_env, 'timeout': 1800})
    turn += 1
  endforeach
elif plain
  test('amd-reruns', skip, args: 'they need built-in kernels for all three targets', suite: 'amd')
endif
