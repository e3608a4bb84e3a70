# The nvcc on the path may be a script that runs one elsewhere, so it is asked where its headers are.
cuda_headers = []
if nvcc.found()
  foreach file : run_command(nvcc, '-M', '-x', 'c', '-include', 'cuda.h', '/dev/null', check: false).stdout().split()
    if file.endswith('/cuda.h')
      cuda_headers = ['-idirafter', import('fs').parent(file)]
    endif
  endforeach
endif
if 'ptx' not in kernel_compilers or not cc.has_header_symbol('cuda.h', 'CU_MEM_HANDLE_TYPE_FABRIC', args: cuda_headers)
  test('cuda-fake-driver', skip, args: 'it needs the headers of CUDA 12.3 or later, and built-in kernels for PTX', suite: 'cuda')
  subdir_done()
endif
subdir('fake')
cuda_test = {'suite': 'cuda', 'timeout': 600, 'env': test_env, 'depends': test_depends}
over_fake_cuda = declare_dependency(link_with: [fake_cuda, fake_nvml], link_args: '-Wl,--no-as-needed',
  dependencies: [test_support_dep, plugin_dep, cpu_archive_dep])

test('cuda-machines', executable('test-cuda-machines', 'test_machines.c', dependencies: over_fake_cuda), kwargs: cuda_test)
test('cuda-blocking', executable('test-cuda-blocking', 'test_blocking.c', dependencies: over_fake_cuda), kwargs: cuda_test)
if libfabric.found()
  test('cuda-network', executable('test-cuda-network', 'test_network.c', '../integration/net/traffic.c', c_args: unruly_path,
    dependencies: over_fake_cuda), kwargs: cuda_test + {'depends': [test_depends, unruly_provider]})
endif

# The property tests, unchanged. A sanitizer must be loaded before a preloaded driver.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif
foreach rerun : [['programs', 'h100', 'all'], ['programs', 'l40s', 'all'], ['programs', 'bridged', 'all'],
    ['programs', 'geforce', 'all'], ['programs', 'h100', 'own'], ['programs', 'gb200', 'all'], ['programs', 'exclusive', 'all'],
    ['order', 'h100', 'all'], ['order', 'l40s', 'all'], ['refusals', 'h100', 'all'], ['refusals', 'l40s', 'all']]
  rerun_env = {'ANVIL_TEST_PLUGIN': plugin.full_path(), 'ANVIL_TEST_SEEDS': '2', 'ANVIL_TEST_DEVICE_WINDOWS': '1',
    'NCCL_GIN_ANVIL_PLATFORM': 'cuda', 'LD_PRELOAD': fake_cuda.full_path(), 'FAKE_CUDA_MACHINE': rerun[1],
    'FAKE_CUDA_VISIBLE': rerun[2]}
  test('cuda-' + '-'.join(rerun), property_tests[rerun[0]],
    kwargs: cuda_test + {'env': rerun_env, 'depends': [test_depends, fake_cuda, fake_nvml]})
endforeach
test('cuda-queue-pairs', host_programs['queue_pairs'], kwargs: cuda_test + {'depends': [test_depends, fake_cuda, fake_nvml],
  'env': {'ANVIL_TEST_PLUGIN': plugin.full_path(), 'NCCL_GIN_ANVIL_PLATFORM': 'cuda', 'LD_PRELOAD': fake_cuda.full_path(),
    'FAKE_CUDA_MACHINE': 'h100'}})
test('cuda-info', find_program('sh'), suite: 'cuda', depends: [fake_cuda, fake_nvml],
  args: ['-c', 'LD_PRELOAD=$1 "$0" info --ranks 2 --platform cuda | grep "NCCL will offer no GIN.*GPUDirect RDMA"', tool, fake_cuda],
  env: {'FAKE_CUDA_MACHINE': 'geforce'})
