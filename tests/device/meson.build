device_test_args = ['-Wno-unknown-pragmas', '-Wno-unused-parameter']
device_world = static_library('device-world', 'traffic.c', 'world.c', dependencies: test_support_dep)
simulated_gpu = static_library('simulated-gpu', 'coroutine.c', 'pump_host.c', 'simulated_library.c', 'simulator.c',
  c_args: device_test_args, dependencies: test_support_dep)

foreach name : ['pump', 'tenure']
  test('device-' + name, executable('test-' + name, 'test_@0@.c'.format(name), c_args: device_test_args,
    link_with: [device_world, simulated_gpu], dependencies: test_support_dep), suite: 'device', timeout: 300)
endforeach
