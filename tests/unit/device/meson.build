device_test_args = ['-Wno-unknown-pragmas']
device_world = static_library('device-world', 'traffic.c', 'world.c', dependencies: test_support_dep)

# The device library on real threads, as it ships, with the CPU engine.
on_threads = declare_dependency(
  link_with: [static_library('device-call', 'call.c', dependencies: test_support_dep), device_world],
  dependencies: [test_support_dep, internals_dep, cpu_archive_dep])
# Its GPU form and the pump, under seeded schedules.
on_simulated_gpu = declare_dependency(
  link_with: [device_world, static_library('simulated-gpu', 'coroutine.c', 'pump_host.c', 'simulated_library.c',
    'simulator.c', c_args: device_test_args, dependencies: test_support_dep, build_by_default: false)],
  dependencies: test_support_dep)

device_tests = {
  'calls': on_threads, 'descriptors': on_threads, 'diagnoses': on_threads, 'errors': on_threads,
  'packets': on_threads, 'paths': on_threads}
# The simulated GPU is one thread.
if get_option('b_sanitize') != 'thread'
  device_tests += {
    'burst': on_simulated_gpu, 'groups': on_simulated_gpu, 'pump': on_simulated_gpu,
    'ring': on_simulated_gpu, 'shortcuts': on_simulated_gpu, 'epoch': on_simulated_gpu}
endif

foreach name, machine : device_tests
  test('device-' + name,
    executable('test-' + name, 'test_' + name + '.c', c_args: device_test_args, dependencies: machine),
    env: test_env, depends: test_depends, timeout: 300)
endforeach
